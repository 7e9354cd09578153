"""Merging by a threshold, choosing it, and dissolving classes: in memory and on tiles."""

import pickle

import dask.array as da
import numpy as np
import pytest
import rasterio
from helpers import assert_valid_labels, make_valid_mask
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.cluster import hierarchy
from scipy.spatial import KDTree
from skimage.measure import label
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels import tiling
from sklearn_superpixels._engine import MeanGraph, agglomerate
from sklearn_superpixels._merging import object_features
from sklearn_superpixels.metrics import segmentation_covering


def make_fields(n_fields, shape=(200, 240), n_bands=3, seed=0):
    rng = np.random.default_rng(seed)
    fields = KDTree(rng.random((n_fields, len(shape))) * shape).query(np.indices(shape).T)[1].T
    scene = rng.normal(rng.uniform(30, 225, (n_fields, n_bands))[fields], 5)
    return scene.clip(0, 255).astype(np.uint8), fields


def assert_same_partition(actual, expected):
    assert rand_score(np.ravel(actual), np.ravel(expected)) == 1


def compute_gaps(graph, edges):
    first, second = graph.means[graph.pairs[edges].T, 0]
    return np.abs(first - second) * graph.border_sums[edges, 0]


def make_graph(rng, count):
    pairs = np.unique(np.sort(rng.integers(count, size=(3 * count, 2))), axis=0)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]].astype(np.uint32)
    means, sizes = rng.random((count, 1), np.float32), rng.random((len(pairs), 1), np.float32)
    return MeanGraph(rng.uniform(1, 9, count), means, pairs, sizes)


def test_one_merge_per_iteration_equals_greedy_agglomeration(rng):
    graph = make_graph(rng, 30)
    merges, heights = agglomerate(graph, compute_gaps, fraction=0)
    groups, levels, expected = np.arange(30), np.zeros(30), []
    while (ends := np.sort(groups[graph.pairs])).std(axis=1).any():
        means = np.bincount(groups, graph.areas * graph.means[:, 0], 30)
        means /= np.maximum(np.bincount(groups, graph.areas, 30), 1e-9)
        cost, a, b = min(
            (abs(means[a] - means[b]) * graph.border_sums[(ends == (a, b)).all(axis=1)].sum(), a, b)
            for a, b in ends[ends[:, 0] != ends[:, 1]]
        )
        levels[a], groups[groups == b] = max(cost, levels[a], levels[b]), a
        expected.append(levels[a])
    assert_allclose(heights, np.sort(expected), rtol=1e-3)
    assert len(np.unique(merges[:, 0])) == len(expected)


def test_iterations_grow_with_the_logarithm_of_a_star():
    pairs = np.column_stack([np.zeros(5000), np.arange(1, 5001)]).astype(np.uint32)
    means = np.random.default_rng(0).random((5001, 1), np.float32)
    graph, calls = MeanGraph(np.r_[1e6, np.ones(5000)], means, pairs, np.ones((5000, 1), "f4")), []
    agglomerate(graph, lambda *arguments: calls.append(1) or compute_gaps(*arguments), 0.25)
    assert len(calls) < 40


@settings(max_examples=40)
@given(
    shape=st.sampled_from([(1, 300), (60, 70), (10, 24, 26)]),
    n_bands=st.sampled_from([1, 3, 6]),
    kind=st.sampled_from(["full", "holes", "islands"]),
    threshold=st.sampled_from([0, 0.01, 0.05, 0.2, 1e4]),
    min_size=st.sampled_from([None, 50]),
    is_learned=st.booleans(),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore:.*islands")
def test_transform_equals_cut_equals_fcluster(
    shape, n_bands, kind, threshold, min_size, is_learned, seed
):
    scene, fields = make_fields(8, shape, n_bands, seed)
    valid = make_valid_mask(np.random.default_rng(seed), shape, kind)
    fine = sp.CASSegmenter(60, channel_axis=-1).fit_transform(
        [np.where(valid[..., None], scene, np.nan)]
    )
    options = {"distance_threshold": threshold, "min_size": min_size}
    merger = sp.RegionMerger(regressor=Ridge(10) if is_learned else None, **options).fit(
        fine, [fields]
    )
    [objects], [tree] = merger.transform(fine), merger.merge_trees(fine)
    assert_valid_labels(objects, objects.n_segments, valid)
    assert_array_equal(objects, tree.cut(distance_threshold=threshold))
    assert hierarchy.is_valid_linkage(tree.linkage)
    assert hierarchy.is_monotonic(tree.linkage)
    clusters = hierarchy.fcluster(tree.linkage, threshold, "distance")
    assert_same_partition(objects.labels[valid], fine[0].paint(clusters)[valid])
    assert_allclose(objects.centers, sp.Segmentation.from_labels(objects.labels).centers, atol=1e-3)
    islands, labels = ndimage.label(valid)[0][valid], objects.labels[valid]
    assert (
        np.bincount(labels)[labels] >= np.minimum(min_size or 0, np.bincount(islands)[islands])
    ).all()


def test_tree_of_a_count_is_cut_by_its_linkage_too(photo):
    fine = sp.CASSegmenter(100).fit_transform([photo])
    [tree] = sp.RegionMerger(9).fit(fine).merge_trees(fine)
    assert_array_equal(tree.cut(distance_threshold=tree.linkage[-9, 2]), tree.cut(9))
    with pytest.raises(ValueError, match="exactly one"):
        tree.cut(3, distance_threshold=1)


def test_unit_of_the_threshold():
    image = np.repeat([[60, 111]], 45, axis=0).repeat(45, axis=1).astype(np.uint8)
    pair = [(image, (image > 60).astype(int))]
    [tree] = sp.RegionMerger(distance_threshold=1).fit(pair).merge_trees(pair)
    assert tree.linkage[0, 2] == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("scale", "value_range"), [(np.uint8(1), None), (40.0, (0, 10_000))])
def test_threshold_means_the_same_in_a_crop(scale, value_range):
    image = np.full((60, 240), 255, np.uint8)
    image[:, :30], image[:, 30:60], image[:, 200:] = 100, 120, 0
    segmenter, merger = (
        sp.CASSegmenter(segment_size=100, value_range=value_range),
        sp.RegionMerger(distance_threshold=1),
    )
    heights = []
    for each in (image, image[:, :60]):
        fine = segmenter.fit_transform([each * scale])
        [tree] = merger.fit(fine).merge_trees(fine)
        cuts = (tree.cut(distance_threshold=height) for height in tree.costs)
        heights.append(
            next(h for h, cut in zip(tree.costs, cuts, strict=True) if cut[0, 0] == cut[0, 59])
        )
    assert heights[0] == pytest.approx(heights[1], rel=0.25)


@pytest.mark.parametrize(("n_fields", "n_bands"), [(20, 3), (90, 3), (40, 5)])
def test_auto_finds_the_number_of_fields(n_fields, n_bands):
    scene, fields = make_fields(n_fields, (300, 320), n_bands)
    fine = sp.CASSegmenter(900, channel_axis=-1).fit_transform([scene])
    for y in (None, [fields]):
        merger = sp.RegionMerger(distance_threshold="auto").fit(fine, y)
        assert merger.transform(fine)[0].n_segments == pytest.approx(n_fields, rel=0.1)
        assert merger.score(fine, [fields]) > 0.93
    restored = pickle.loads(pickle.dumps(merger))
    assert_array_equal(restored.transform(fine)[0], merger.transform(fine)[0])


@pytest.mark.parametrize("blur", [1, 1.5])
def test_blurred_edges_leave_no_slivers(blur):
    scene = ndimage.gaussian_filter(make_fields(60, (400, 420))[0], (blur, blur, 0))
    fine = sp.CASSegmenter(1500).fit_transform([scene])
    [objects] = sp.RegionMerger(distance_threshold="auto").fit_transform(fine)
    assert objects.n_segments == pytest.approx(60, rel=0.1)


def test_only_a_thin_region_between_its_neighbors_is_a_transition():
    labels = np.tile(np.repeat(range(7), [20, 2, 20, 2, 20, 8, 20]), (50, 1))
    image = np.array([40, 80, 120, 250, 40, 80, 120], np.uint8)[labels]
    [objects] = sp.RegionMerger(distance_threshold=0.02).fit_transform([(image, labels)])
    assert (objects.n_segments, objects[0, 20] in objects[0, [0, 30]]) == (6, True)


def test_grid_search_over_the_threshold_uses_covering():
    scenes, masks = zip(*(make_fields(12, seed=seed) for seed in range(4)), strict=True)
    model = make_pipeline(sp.CASSegmenter(200), sp.RegionMerger())
    search = GridSearchCV(model, {"regionmerger__distance_threshold": [1e-4, 0.06, 50]}, cv=2)
    assert search.fit(scenes, masks).best_params_ == {"regionmerger__distance_threshold": 0.06}
    expected = segmentation_covering(masks[0], search.transform(scenes[:1])[0])
    assert search.score(scenes[:1], masks[:1]) == expected


def test_learned_cost_ignores_borders_that_the_masks_ignore():
    def make_example(seed):
        scene, fields = make_fields(6, (120, 140), seed=seed)
        stripes = np.indices(fields.shape)[1] // 14 % 2
        return np.dstack([scene[..., :2] // 3, 250 * stripes]).astype(np.uint8), fields

    scenes, masks = zip(*map(make_example, range(10)), strict=True)
    fine, scores = sp.CASSegmenter(250, convert2lab=False).fit_transform(scenes), []
    for regressor in (None, sp.MergeNetwork(n_networks=1)):
        merger = sp.RegionMerger(regressor=regressor, distance_threshold="auto")
        scores.append(merger.fit(fine[:8], masks[:8]).score(fine[8:], masks[8:]))
    assert scores[1] > scores[0] + 0.15
    frozen = sp.RegionMerger(regressor=FrozenEstimator(merger.regressor_), distance_threshold=0.2)
    expected = merger.set_params(distance_threshold=0.2).transform(fine[8:])
    assert_array_equal(frozen.fit(fine).transform(fine[8:]), expected)


@pytest.mark.parametrize(
    "options", [{"distance_threshold": "auto"}, {"n_segments": 2, "n_sweeps": 0}]
)
@pytest.mark.parametrize("column_scales", [[1], [1e-4, 0, 1e5]])
def test_features_separate_what_colors_do_not(rng, options, column_scales):
    image, (y, x) = rng.normal(128, 3, (80, 80)).astype(np.uint8), np.indices((80, 80))
    halves, pair = (
        (y + x // 8 * 8 > 70) & (y // 8 * 8 + x // 8 * 8 > 70),
        [(image, y // 8 * 10 + x // 8)],
    )
    features = sp.PooledFeatures(lambda _: halves[..., None] * np.array(column_scales))
    merger = sp.RegionMerger(features=features, **options).fit(pair, [halves])
    assert_same_partition(merger.transform(pair)[0], halves)


@pytest.mark.parametrize(
    "options", [{"distance_threshold": -1}, {"distance_threshold": "best"}, {"features": "color"}]
)
def test_invalid_parameter_raises(photo, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sp.RegionMerger(**options).fit(sp.CASSegmenter(9).fit_transform([photo]))


def test_auto_needs_a_fit_on_several_segments(photo):
    one = sp.CASSegmenter(1).fit_transform([photo])
    with pytest.raises(ValueError, match="several adjacent segments"):
        sp.RegionMerger(distance_threshold="auto").fit(one)
    with pytest.raises(NotFittedError):
        sp.RegionMerger().fit(one).set_params(distance_threshold="auto").transform(one)
    empty = sp.CASSegmenter().fit_transform([np.full((5, 5), np.nan)])
    results = sp.RegionMerger(distance_threshold=1).fit_transform(one + empty)
    assert [each.n_segments for each in results] == [1, 0]


def test_covering_equals_its_definition(rng):
    truths, labels = rng.integers(-1, 3, (2, 20, 30)), rng.integers(5, size=(20, 30))
    expected = 0
    for truth in truths:
        for value in range(3):
            region, segments = truth == value, ((labels == k) & (truth >= 0) for k in range(5))
            best = max((region & each).sum() / (region | each).sum() for each in segments)
            expected += best * region.sum() / (truth >= 0).sum() / 2
    assert segmentation_covering(list(truths), labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        lambda classes: np.array(["crop", "forest", "water"])[classes],
        lambda classes: np.where(classes, classes, np.nan),
        lambda classes: np.ma.masked_equal(classes, 0),
        lambda classes: np.eye(3)[classes],
    ],
)
def test_dissolve(rng, photo, convert):
    [fine] = sp.CASSegmenter(200).fit_transform([np.where(photo[..., :1] > 20, photo, np.nan)[:60]])
    classes = rng.integers(3, size=fine.n_segments)
    objects, values = fine.dissolve(convert(classes), return_values=True)
    assert_same_partition(objects, label(fine.paint(classes), -1, connectivity=1))
    assert_array_equal(objects.paint(values), fine.paint(convert(classes)))
    assert sp.SuperpixelFeatures("color").fit_transform([objects]).shape[0] == len(values)
    assert_array_equal(tiling.dissolve_tiled(fine.labels, convert(classes), tile_size=40), objects)
    with pytest.raises(ValueError, match="a row for each"):
        fine.dissolve(classes[1:])


@pytest.mark.parametrize("threshold", [0.2, "auto"])
@pytest.mark.parametrize("convert", [np.asarray, lambda scene: scene * 9.0, da.from_array])
def test_objects_cross_tiles(threshold, convert):
    scene, fields = make_fields(7, (260, 300))
    segmenter = sp.CASSegmenter(segment_size=90)
    model = make_pipeline(segmenter, sp.RegionMerger(distance_threshold=threshold))
    objects = np.asarray(tiling.segment_tiled(model, convert(scene), tile_size=64))
    assert_valid_labels(objects, 7)
    assert segmentation_covering(fields, objects) > 0.98


@pytest.mark.parametrize("steps", [[], [sp.LabFeatures()]])
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_tiles_equal_memory_on_the_same_segments(photos, tmp_path, steps):
    image = np.ma.masked_array(photos[0], np.indices(photos[0].shape)[1] // 30 == 7)
    model = make_pipeline(*steps, sp.CASSegmenter(2000), sp.RegionMerger(distance_threshold=0.1))
    fine = tiling.segment_tiled(model[:-1], image, tile_size=150)
    source = steps[0].transform([image])[0] if steps else image
    [expected] = model[-1].fit_transform([(source, fine)])
    with rasterio.open(
        tiling.segment_tiled(model, image, tile_size=150, out=tmp_path / "a.tif")
    ) as file:
        assert_same_partition(file.read(1), expected)


def test_volume_on_tiles_and_unsupported_mergers():
    volume, fields = make_fields(5, (40, 60, 64))
    segmenter, out = sp.CASSegmenter(segment_size=125), np.empty(fields.shape, np.int32)
    model = make_pipeline(
        segmenter.set_params(channel_axis=-1), sp.RegionMerger(distance_threshold=0.3)
    )
    assert (
        segmentation_covering(fields, tiling.segment_tiled(model, volume, tile_size=40, out=out))
        > 0.95
    )
    for merger in (sp.RegionMerger(9), sp.RegionMerger(regressor=Ridge(), distance_threshold=1)):
        with pytest.raises(ValueError, match="On tiles"):
            tiling.segment_tiled(make_pipeline(segmenter, merger), volume, tile_size=40)


@pytest.mark.parametrize("n_channels", [1, 2, 3, 5])
@pytest.mark.parametrize("trained_for", [None, 0.3])
def test_a_regressor_keeps_its_columns_in_the_other_mode(n_channels, trained_for):
    images, masks = sp.datasets.make_scenes(2, (40, 48), random_state=0)
    images = [np.dstack([image, image])[..., :n_channels] for image in images]
    X = sp.CASSegmenter(40, channel_axis=-1).fit_transform(images)
    trained = sp.RegionMerger(5, Ridge(), distance_threshold=trained_for).fit(X, masks).regressor_
    for threshold in (None, 0.3):
        merger = sp.RegionMerger(5, FrozenEstimator(trained), distance_threshold=threshold)
        assert len(merger.fit(X).merge_trees(X)[0].merges) == 39


def test_histogram_comparison_matches_its_definition(rng):
    histograms, areas = rng.dirichlet(np.ones(32), 3).astype(np.float32), np.array([1.0, 2, 5])
    actual = object_features.compare_histograms(histograms, areas, np.array([0]), np.array([2]))
    (a, _, b), background = histograms, areas @ histograms / 8 + 1e-4
    expected = [np.sqrt(a * b).sum(), np.log(a @ b + 1e-4), np.log(a @ (b / background) + 1e-2)]
    expected += [p @ np.log(q + 1e-3) for p in (a, b) for q in (a, b)]
    assert np.allclose(np.ravel(actual), expected, atol=1e-5)
