import dask.array as da
import numpy as np
import pytest
import zarr
from helpers import assert_valid_labels
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels import tiling
from sklearn_superpixels._feature_extraction.descriptors import GROUPS
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa
from sklearn_superpixels.tiling import segment_tiled


@pytest.fixture(scope="module")
def scene():
    images, masks = sp.datasets.make_scenes(16, (90, 110), ragged=False, random_state=0)
    image, mask = (
        np.reshape(parts, (4, 4, 90, 110, -1)).swapaxes(1, 2) for parts in (images, masks)
    )
    return image.reshape(360, 440, 3), mask.reshape(360, 440)


@pytest.fixture(scope="module")
def masked_image(scene):
    image = scene[0].astype(np.float32)
    image[np.hypot(*(np.indices(image.shape[:2]) - 60)) < 130] = np.nan
    return image


class RecordingArray:
    """An array that records its reads, and fails after `max_reads` of them."""

    def __init__(self, array, max_reads=np.inf):
        self.array, self.shape, self.dtype, self.max_reads = (
            array,
            array.shape,
            array.dtype,
            max_reads,
        )
        self.reads = []

    def __getitem__(self, index):
        self.reads.append(index)
        if len(self.reads) > self.max_reads:
            raise OSError("Simulated read error.")
        return self.array[index]


@settings(max_examples=40)
@given(
    segmenter=st.sampled_from([sp.CASSegmenter, sp.DSLICSegmenter]),
    shape=st.one_of(st.tuples(*[st.integers(1, 170)] * 2), st.tuples(*[st.integers(20, 50)] * 3)),
    side=st.sampled_from([1.5, 3, 4]),
    tile=st.integers(28, 60),
    no_data_fraction=st.sampled_from([0, 0, 0.05, 0.6]),
    amplitude=st.sampled_from([0, 1, 1]),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore:n_segments")
def test_valid_labels(segmenter, shape, side, tile, no_data_fraction, amplitude, seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.random(shape), 1 + seed % 9)
    valid = field >= np.quantile(field, no_data_fraction)
    image = np.ma.masked_array(ndimage.uniform_filter(rng.random(shape)) * amplitude, ~valid)
    count = int(valid.sum() / side ** np.count_nonzero(np.array(shape) > 8)) or 1
    labels = segment_tiled(segmenter(count, channel_axis=None), image, tile_size=tile)
    [expected] = segmenter(count, channel_axis=None).fit_transform([image])
    assert_valid_labels(labels, expected.n_segments, valid)


def test_tiles_add_no_seams_and_keep_accuracy(segmenter_class, photos, scene):
    for image in (photos[0], np.zeros((427, 640))):
        # A flat image gets a regular grid, so one tile size gives too few independent rows.
        boundary_densities, densities = [], []
        for tile_size in (64, 79, 96, 113):
            labels = segment_tiled(segmenter_class(4000), image, tile_size=tile_size)
            for oriented in (labels, labels.T):
                density = (oriented[1:] != oriented[:-1]).mean(axis=1)[:-40]
                boundary_densities.extend(density[tile_size - 1 :: tile_size])
                densities.extend(density)
        assert np.mean(boundary_densities) < 1.15 * np.mean(densities)
    tiled = segment_tiled(segmenter_class(1000), scene[0], tile_size=128)
    assert (
        asa(scene[1], tiled)
        > asa(scene[1], segmenter_class(1000).fit_transform(scene[:1])[0]) - 0.002
    )


def test_labels_are_independent_of_storage_and_n_jobs(segmenter_class, masked_image, tmp_path):
    expected = segment_tiled(segmenter_class(900), masked_image, tile_size=100)
    assert_valid_labels(expected, 900, ~np.isnan(masked_image[..., 0]))
    np.save(tmp_path / "image.npy", masked_image)
    stored = zarr.create_array(tmp_path / "image", data=masked_image, chunks=(70, 90, 3))
    masked = da.ma.masked_invalid(da.from_array(masked_image, 150))
    for i, image in enumerate([np.load(tmp_path / "image.npy", "r"), stored, masked]):
        destinations = [
            None,
            np.lib.format.open_memmap(tmp_path / f"{i}.npy", "w+", np.int64, expected.shape),
            zarr.create_array(tmp_path / f"{i}", shape=expected.shape, chunks=(64, 64), dtype="i4"),
        ]
        for out in destinations:
            labels = segment_tiled(segmenter_class(900, n_jobs=2), image, tile_size=100, out=out)
            assert out is None or labels is out
            assert isinstance(labels, da.Array) == (out is None and image is masked)
            assert_array_equal(labels[:], expected)


def test_every_tile_has_the_same_channels(scene):
    expected = segment_tiled(sp.CASSegmenter(900), scene[0], tile_size=100)
    rgba = np.dstack([scene[0], np.full(expected.shape, 255, np.uint8)])
    channels_first = sp.CASSegmenter(900, channel_axis=0)
    assert_array_equal(
        segment_tiled(channels_first, np.moveaxis(rgba, 2, 0), tile_size=100), expected
    )
    rgba[..., :3], rgba[301:312, 403:420, 3] = 9, 0  # The only detail is in one tile's last band.
    assert asa(rgba[..., 3], segment_tiled(sp.CASSegmenter(900), rgba, tile_size=80)) > 0.9999


def test_tiles_without_data_are_read_once(masked_image):
    image = RecordingArray(masked_image)
    segment_tiled(sp.CASSegmenter(900), image, tile_size=100)
    assert image.reads.count((slice(0, 100), slice(0, 100), slice(None))) == 1
    assert_array_equal(segment_tiled(sp.CASSegmenter(), masked_image * np.nan, tile_size=100), -1)


@pytest.mark.parametrize("n_remaining_reads", [1, 9, 70])
def test_failed_run_marks_out_as_unfinished(scene, n_remaining_reads):
    image = RecordingArray(scene[0])
    out = segment_tiled(sp.CASSegmenter(900), image, tile_size=100)
    image = RecordingArray(scene[0], len(image.reads) - n_remaining_reads)
    with pytest.raises(OSError, match="Simulated"):
        segment_tiled(sp.CASSegmenter(900), image, tile_size=100, out=out)
    assert out[0, 0] == -2
    with pytest.raises(ValueError, match="did not finish"):
        tiling.adjacency_tiled(out, tile_size=100)


def test_invalid_input_raises(scene):
    image, segmenter = scene[1].copy(), sp.CASSegmenter(100)
    for options, message in [
        ({"tile_size": 64}, "tile_size=64 .*n_segments=100.* 40 pixels"),
        ({"tile_size": (300, 300, 3)}, "tile_size"),
        ({"tile_size": 300, "out": image[::-1]}, "must not share memory"),
        ({"tile_size": 300, "out": np.empty(image.shape, np.uint16)}, "hold int32"),
    ]:
        with pytest.raises(ValueError, match=message):
            segment_tiled(segmenter, image, **options)
    assert_array_equal(image, scene[1])
    with pytest.raises(TypeError, match="image must be a path"):
        segment_tiled(segmenter, [[0, 1]], tile_size=300)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("kind", ["uint8", "masked_image", "volume"])
def test_tables_equal_those_in_memory(scene, masked_image, kind, lazy):
    image = {
        "uint8": scene[0],
        "masked_image": masked_image,
        "volume": scene[0][..., 0].reshape(9, 40, 440),
    }[kind]
    options = {"channel_axis": None, "spacing": (2, 1, 1)} if kind == "volume" else {}
    labels = segment_tiled(sp.DSLICSegmenter(900, **options), image, tile_size=100)
    seg, features = (
        sp.Segmentation.from_labels(labels, image, **options),
        sp.SuperpixelFeatures(GROUPS),
    )
    labels = da.from_array(labels, 128) if lazy else labels
    table = tiling.features_tiled(features, image, labels, tile_size=70, **options)
    assert_allclose(table, features.fit_transform([seg]), rtol=1e-6, atol=1e-7)
    graph = tiling.adjacency_tiled(labels, tile_size=70, spacing=options.get("spacing"))
    assert (graph != sp.graph.adjacency(seg)).nnz == 0
    assert_array_equal(
        tiling.paint_tiled(labels, table[:, :2], tile_size=70), seg.paint(table[:, :2])
    )


def test_classifier_fitted_on_a_crop_predicts_the_scene(scene, capsys):
    (image, mask), forest = scene, RandomForestClassifier(20, random_state=0)
    model = make_pipeline(sp.CASSegmenter(500), sp.SuperpixelClassifier(forest, smoothing=0.2))
    model.fit([image[:180]], [mask[:180]])
    labels = segment_tiled(sp.CASSegmenter(1000), image, tile_size=128)
    out = tiling.predict_tiled(
        model[-1], image, labels, tile_size=128, out=np.empty_like(mask, "i1"), verbose=True
    )
    assert_array_equal(out, model[-1].predict([(image, labels)])[0])
    assert (out == mask).mean() > 0.95
    assert "12/12" in capsys.readouterr().err


@pytest.mark.parametrize("group", ["texture", "filters", "context"])
def test_segments_without_data_do_not_affect_their_neighbors(group):
    image, (y, x) = np.random.default_rng(0).random((120, 160)), np.indices((120, 160))
    image[20:100, 20:120], labels = np.nan, y // 20 * 8 + x // 20
    features = sp.SuperpixelFeatures(group)
    expected = features.fit_transform([(image, labels)])
    actual = tiling.features_tiled(features, image, labels, tile_size=48)
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)
