import naive
import numpy as np
import pytest
from helpers import make_disc, make_random_labels
from numpy.testing import assert_allclose, assert_array_equal
from skimage.color import rgb2lab
from skimage.measure import regionprops, regionprops_table
from skimage.segmentation import mark_boundaries, slic
from sklearn.cluster import AgglomerativeClustering
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import (
    CASSegmenter,
    FunctionFeatures,
    LabFeatures,
    Segmentation,
    SuperpixelFeatures,
)
from sklearn_superpixels._feature_extraction.descriptors import GROUPS
from sklearn_superpixels.graph import adjacency

SHAPES = [(1, 1), (9, 1), (12, 16), (11, 35), (4, 5, 17)]


def compute_table(segmentations, groups=GROUPS, **options):
    return (
        SuperpixelFeatures(groups, **options)
        .set_output(transform="pandas")
        .fit_transform(segmentations)
    )


@pytest.fixture(params=SHAPES, ids=str)
def segmentation(request):
    rng, shape = np.random.default_rng(0), request.param
    image = rng.integers(256, size=(*shape, 3), dtype=np.uint8)
    labels = make_random_labels(rng, shape, 6, no_data_fraction=0.1)
    labels.flat[0] = 0
    return Segmentation.from_labels(labels, image)


def reduce_segments(statistic, values, segmentation):
    return np.array(
        [statistic(values[segmentation == k], axis=0) for k in range(segmentation.n_segments)]
    )


def test_color_bands_and_histograms(segmentation):
    table, lab = compute_table([segmentation], n_bins=5), rgb2lab(segmentation.image)
    for name in ("mean", "std", "min", "max"):
        expected = reduce_segments(getattr(np, name), segmentation.image, segmentation)
        assert_allclose(table[[f"band_{i}_{name}" for i in range(3)]], expected, atol=1e-3)
    assert_allclose(
        table[["L_std", "a_std", "b_std"]], reduce_segments(np.std, lab, segmentation), atol=0.05
    )
    assert_allclose(table["a_mean"], reduce_segments(np.mean, lab[..., 1], segmentation), atol=0.05)
    bins = np.digitize(lab[..., 0], [20, 40, 60, 80])
    assert_allclose(
        table.filter(like="L_bin"), reduce_segments(np.mean, np.eye(5)[bins], segmentation)
    )


def test_texture(segmentation):
    lightness = np.where(segmentation < 0, np.nan, rgb2lab(segmentation.image)[..., 0]).reshape(
        -1, *segmentation.shape[-2:]
    )
    responses = np.array([naive.compute_oriented_texture(one, 5) for one in lightness]).reshape(
        *segmentation.shape, -1
    )
    means = reduce_segments(np.mean, responses, segmentation).reshape(-1, 5, 5)
    table, energy = (
        compute_table([segmentation], ["texture"], n_scales=5),
        means[..., :4].mean(axis=2),
    )
    assert_allclose(table.filter(like="energy"), energy, atol=0.02)
    upright = (means[..., 0] - means[..., 2]) / (energy + 0.05)
    assert_allclose(table.filter(like="upright"), upright, atol=0.02)
    assert_allclose(table.filter(like="spots"), means[..., 4] / (energy + 0.05), atol=0.02)


def test_shape_and_position(segmentation):
    table = compute_table([segmentation], ["shape", "position"])
    for region, row in zip(regionprops(segmentation + 1), table.itertuples(), strict=True):
        assert (row.area, row.extent) == pytest.approx((region.area, region.extent))
        assert row.perimeter == naive.compute_perimeter(segmentation == region.label - 1)
        assert (row.center_y, row.center_x) == pytest.approx(region.centroid[-2:])
        assert row.major_axis == pytest.approx(region.axis_major_length)
        if segmentation.ndim == 2:
            assert row.eccentricity == pytest.approx(region.eccentricity)


def test_spacing_gives_physical_units():
    segmentation = Segmentation.from_labels(
        [[0, 0, 1], [0, 0, 1]], np.ones((2, 3)), spacing=(3, 0.5)
    )
    assert_allclose(
        compute_table([segmentation], ["shape"])[["area", "perimeter"]], [[6, 14], [3, 13]]
    )
    assert adjacency(segmentation)[0, 1] == 6


def test_graph_and_context(segmentation):
    graph, expected = (
        adjacency(segmentation),
        np.zeros((segmentation.n_segments, segmentation.n_segments)),
    )
    for pair, length in naive.measure_borders(
        segmentation.labels.reshape(-1, *segmentation.shape[-2:])
    ).items():
        expected[pair] = expected[pair[::-1]] = length
    assert_array_equal(graph.toarray(), expected)
    assert graph.has_canonical_format
    expected += np.diag(expected.sum(axis=1) == 0)
    transition, table = (
        expected / expected.sum(axis=1, keepdims=True),
        compute_table([segmentation]),
    )
    assert_allclose(table["near_b_mean"], transition @ transition @ table["b_mean"])
    assert_allclose(table["image_L_std"], np.average(table["L_std"], weights=table["area"]))
    assert np.isfinite(table).all(axis=None)


@pytest.mark.parametrize("group", GROUPS)
def test_single_group_matches_full_table(segmentation, group):
    group_table = compute_table([segmentation], group)
    assert group_table.equals(compute_table([segmentation])[group_table.columns])


def test_row_index_maps_to_image_and_label(photo):
    labels = slic(photo, 20)
    pairs = [(photo, labels), (make_disc() * np.nan, make_disc()), (make_disc(), make_disc())]
    table = compute_table(pairs)
    assert table.index.names == ["image", "label"]
    assert_array_equal(table.index.tolist(), SuperpixelFeatures.row_index(pairs))
    assert_array_equal(table.loc[0]["area"], regionprops_table(labels, properties=["area"])["area"])
    assert table.loc[1][["L_mean", "band_0_max", "texture_1_energy"]].isna().all(axis=None)
    assert_array_equal(table.loc[2]["band_1_mean"], [60, 200])
    assert compute_table([(photo, labels * 0 - 1)]).shape[0] == 0


def test_brightness_compares_across_images_and_dtypes(photo):
    labels, dark_photo = slic(photo, 20), photo // 4
    features = SuperpixelFeatures(["color"]).fit(
        [(photo / 255, labels), (dark_photo / 255, labels)]
    )
    table = features.transform([(dark_photo, labels)])
    assert_allclose(
        features.transform([(dark_photo / 255, labels)])[:, :6], table[:, :6], atol=1e-3
    )
    assert table[:, 0].max() < 30
    uint16_table = features.transform([(photo.astype(np.uint16) * 257, labels)])
    assert_allclose(uint16_table[:, :6], features.transform([(photo, labels)])[:, :6], atol=1e-3)
    with pytest.raises(ValueError, match="not on the scale"):
        features.transform([(photo * 50.0, labels)])


def test_added_channels_get_columns(photo):
    red = FunctionFeatures(lambda image: image[..., 0] * 1e3, names="red")
    steps = make_pipeline(LabFeatures(), red, CASSegmenter(20))
    table = compute_table(steps.fit_transform([photo]))
    assert_allclose(table["red_mean"], table["band_0_mean"] * 1e3, rtol=1e-5)


def test_invalid_input_raises(photo):
    with pytest.raises(TypeError, match="segmenter before"):
        SuperpixelFeatures().fit([photo])
    with pytest.raises(ValueError, match="groups"):
        SuperpixelFeatures(["unknown"]).fit([(make_disc(), make_disc())])
    with pytest.raises(ValueError, match="position 0 is 2-D with L and another is 2-D with 5"):
        SuperpixelFeatures().fit([(make_disc(), make_disc()), (np.ones((64, 64, 5)), make_disc())])
    segmentation = Segmentation.from_labels(make_disc())
    segmentation.labels[0, 0] = 99
    with pytest.raises(ValueError, match="edited"):
        adjacency(segmentation)


def test_other_libraries_accept_segmentation(photo):
    [segmentation] = CASSegmenter(30).fit_transform([photo])
    assert_array_equal(
        mark_boundaries(photo, segmentation), mark_boundaries(photo, segmentation.labels)
    )
    assert len(regionprops(segmentation + 1)) == 30
    rows = SuperpixelFeatures(["color"]).fit_transform([segmentation])
    groups = AgglomerativeClustering(4, connectivity=adjacency(segmentation)).fit_predict(rows)
    assert naive.label_components(segmentation.paint(groups)[None]).max() == 3
