"""The overlaps of segments with the classes of a mask."""

import numpy as np
import pytest
from helpers import make_random_labels
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sklearn_superpixels._core.targets import count_overlaps


@given(st.integers(0, 999), st.integers(1, 90), st.sampled_from([int, float, str, np.uint8]))
def test_overlaps_match_a_loop_over_pixels(seed, width, dtype):
    rng = np.random.default_rng(seed)
    labels = make_random_labels(rng, (3, width), 7, 0.1)
    truth = rng.integers(4, size=(3, 3)).repeat(-(-width // 3), axis=1)[:, :width].astype(dtype)
    truth = np.ma.masked_array(truth, rng.random(truth.shape) < 0.02)
    actual, classes = count_overlaps(labels, truth, dtype(0), 7)
    is_counted = (labels >= 0) & ~truth.mask & (truth.data != dtype(0))
    assert_array_equal(classes, np.unique(truth.data[is_counted]))
    expected = np.zeros((7, len(classes)))
    for label, value in zip(labels[is_counted], truth.data[is_counted], strict=True):
        expected[label, classes.tolist().index(value)] += 1
    assert_array_equal(actual.toarray(), expected)


def test_labels_beyond_the_count_are_refused():
    with pytest.raises(ValueError, match="below n_segments=2"):
        count_overlaps(np.array([[0, 5]]), np.array([[1, 1]]), -1, 2)
