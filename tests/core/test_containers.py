"""Segmentation, batches and pickled state."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels._core.batch import as_batch, as_targets
from sklearn_superpixels._core.estimators import BatchEstimator, unwrap_frozen
from sklearn_superpixels._utils.dtypes import paint_labels


def test_segment_without_data_keeps_its_label():
    segmentation = sp.Segmentation.from_labels([[0, 0, 1, 2]], [[np.nan, 1, np.nan, 3]])
    assert segmentation.tolist() == [[-1, 0, 1, 2]]


def test_spacing_is_kept():
    segmentation = sp.Segmentation.from_labels([[0, 1]], spacing=np.array([3, 1]))
    assert sp.Segmentation.from_labels(segmentation, [[1, 2]]).spacing == (3, 1)
    assert sp.graph.adjacency(segmentation)[0, 1] == 3


@pytest.mark.parametrize("shape", [(1, 1), (300, 257), (2, 40_000), (3, 200, 201)], ids=str)
@pytest.mark.parametrize(
    "table",
    [
        np.arange(5.0),
        np.eye(5, 3, dtype=np.uint8)[::-1],
        np.array([*"abcde"]),
        np.array([*"abcde"], object),
    ],
)
def test_paint_labels_equals_indexing(shape, table):
    labels = np.random.default_rng(0).integers(-1, 5, shape, np.int32)
    np.testing.assert_array_equal(paint_labels(table, labels), table[labels], strict=True)
    labels.flat[-1] = 5
    with pytest.raises(IndexError):
        paint_labels(table, labels)


@pytest.mark.parametrize(
    ("dtype", "fill", "expected"),
    [
        ("u1", -1, "i2"),
        ("u1", 255, "u1"),
        ("?", -1, "i1"),
        ("u8", -1, "i8"),
        ("i2", np.nan, "f4"),
        ("f4", None, "f4"),
    ],
)
def test_paint_widens_dtype_only_for_no_data(dtype, fill, expected):
    values = np.array([0, 1], dtype)
    assert sp.Segmentation.from_labels([[0, 1]]).paint(values, fill).dtype == dtype
    actual = sp.Segmentation.from_labels([[0, 1, -1]]).paint(values, fill)
    assert actual.dtype == expected
    assert_array_equal(actual, [[0, 1, np.nan if fill is None else fill]])


@pytest.mark.parametrize("container", [list, tuple])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_adjacency_refuses_a_batch(container, count):
    with pytest.raises(TypeError, match="batch"):
        sp.graph.adjacency(container([sp.Segmentation.from_labels([[0, 1]])] * count))


def test_generator_may_reuse_its_buffer(tmp_path):
    def generate_frames():
        buffer = np.ma.zeros((2, 3), np.uint8)
        for value in (1, 2, 3):
            buffer[:] = value
            buffer[0, value - 1] = np.ma.masked
            yield buffer

    for frames in (as_batch(generate_frames()), as_targets(generate_frames(), 3)):
        assert [(frame.max(), frame.mask.argmax()) for frame in frames] == [(1, 0), (2, 1), (3, 2)]
    pages = [Image.new("L", (3, 2), value) for value in (1, 2)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with Image.open(tmp_path / "a.tif") as image:
        assert [np.max(frame) for frame in as_batch(ImageSequence.Iterator(image))] == [1, 2]


class MigratingEstimator(BatchEstimator):
    def __init__(self, size=1, added=7):
        self.size, self.added = size, added

    def _migrate_state(self, state, version):
        state["size"] = state.pop("old_size")


def test_state_is_migrated_and_completed():
    estimator = MigratingEstimator.__new__(MigratingEstimator)
    estimator.__setstate__({"old_size": 3})
    assert vars(estimator) == {"size": 3, "added": 7}
    state = estimator.__getstate__()
    estimator.__setstate__(state)
    assert vars(estimator) == {"size": 3, "added": 7}
    with pytest.raises(ValueError, match="format version 99"):
        estimator.__setstate__(state | {"_format_version": 99})
    assert b"_format_version" in pickle.dumps(sp.Segmentation.from_labels([[0]]))


def test_feature_names_through_a_pipeline(photo):
    steps = make_pipeline(sp.LabFeatures(), sp.CASSegmenter(9), sp.SuperpixelFeatures("shape"))
    assert "area" in steps.fit([photo]).get_feature_names_out()
    assert unwrap_frozen(FrozenEstimator(FrozenEstimator(steps))) is steps
