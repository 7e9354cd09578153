"""The segment count and `min_size` across tiles."""

import warnings

import numpy as np
import pytest
from helpers import assert_valid_labels, make_valid_mask
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

import sklearn_superpixels as sp
from sklearn_superpixels.tiling import segment_tiled


@settings(max_examples=40)
@given(
    segmenter_class=st.sampled_from([sp.CASSegmenter, sp.DSLICSegmenter]),
    shape=st.sampled_from([(130, 170), (61, 123), (62, 25, 64)]),
    kind=st.sampled_from(["full", "holes", "islands", "lines"]),
    segment_size=st.sampled_from([30, 90]),
    min_fraction=st.sampled_from([0.2, 0.5]),
    seed=st.integers(0, 999),
)
def test_min_size_and_count(segmenter_class, shape, kind, segment_size, min_fraction, seed):
    rng = np.random.default_rng(seed)
    valid, min_size = make_valid_mask(rng, shape, kind), int(min_fraction * segment_size)
    image = np.ma.masked_array(ndimage.gaussian_filter(rng.random(shape), seed % 3), ~valid)
    n_segments = round(valid.sum() / segment_size)
    segmenter = segmenter_class(n_segments, min_size=min_size, channel_axis=None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        labels = segment_tiled(segmenter, image, tile_size=60)

    islands = ndimage.label(valid)[0][valid] - 1
    island_sizes = np.bincount(islands)
    with warnings.catch_warnings(action="ignore"):
        expected_count = segmenter.set_params(min_size=None).fit_transform([image])[0].n_segments
    assert_valid_labels(labels, expected_count, valid)
    assert len(caught) == (expected_count != n_segments)
    pixel_sizes = np.bincount(labels[valid])[labels[valid]]
    assert (pixel_sizes >= np.minimum(min_size, island_sizes[islands])).all()


def test_specks_leave_large_regions_their_share(segmenter_class, photos):
    valid = np.indices(photos[0].shape[:2])[1] < 300
    valid[::9, 310::9] = True
    image = np.where(valid[..., None], photos[0], np.nan)
    with pytest.warns(UserWarning, match="islands"):
        labels = segment_tiled(segmenter_class(800), image, tile_size=128)
    assert len(np.unique(labels[:, :300])) == 600


def test_sizes_are_in_units_of_spacing(segmenter_class, photo):
    segmenter = segmenter_class(segment_size=264, min_size=100, spacing=(2, 2), sigma=(0, 2))
    labels = segment_tiled(segmenter, photo, tile_size=60)
    assert_valid_labels(labels, 300)
    assert np.bincount(labels.ravel()).min() >= 25


def test_impossible_min_size_leaves_out_unchanged(photo):
    out = np.full(photo.shape[:2], 7, np.int32)
    with pytest.raises(ValueError, match=r"(?=.*min_size)(?=.*n_segments)"):
        segment_tiled(sp.CASSegmenter(300, min_size=100), photo, tile_size=60, out=out)
    assert_array_equal(out, 7)
