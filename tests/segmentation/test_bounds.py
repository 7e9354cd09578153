"""`min_size` and `max_size` as guarantees, and `compactness` as a path to a regular grid."""

import naive
import numpy as np
import pytest
from helpers import assert_valid_labels, make_valid_mask
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import sklearn_superpixels as sp
from sklearn_superpixels._engine import AreaBounds, enforce_area_bounds
from sklearn_superpixels._engine.regions import transfer

FRACTIONS = [(0.5, 2), (0.8, None), (None, 1.2), (0.75, 1.5), (0.9, 1.1)]


def assert_within_bounds(labels, valid, min_size, max_size):
    labels, islands = np.asarray(labels)[valid], ndimage.label(valid)[0][valid]
    areas = np.bincount(labels)[labels]
    assert (areas >= np.minimum(min_size or 0, np.bincount(islands)[islands])).all()
    assert areas.max() <= (max_size or np.inf)


def make_case(seed, shape, kind, fractions, segment_size):
    """Return a masked image, a count, and bounds that the areas of its islands allow."""
    rng = np.random.default_rng(seed)
    valid = make_valid_mask(rng, shape, kind)
    sizes, count = np.bincount(ndimage.label(valid)[0][valid])[1:], valid.sum() // segment_size
    assume(0 < len(sizes) <= max(1, count // 4) and count)
    low, high = (each and round(each * valid.sum() / count) for each in fractions)
    fewest, most = AreaBounds(low or 1, high or valid.size).compute_count_limits(sizes)
    assume((fewest <= most).all() and fewest.sum() <= count <= most.sum())
    image = np.ma.masked_array(ndimage.gaussian_filter(rng.random(shape), seed % 3), ~valid)
    return image, count, {"min_size": low, "max_size": high}


@settings(max_examples=150)
@given(
    method=st.sampled_from([sp.cas, sp.dslic]),
    shape=st.sampled_from([(1, 700), (70, 90), (14, 25, 31)]),
    kind=st.sampled_from(["full", "holes", "islands", "lines", "percolation"]),
    fractions=st.sampled_from(FRACTIONS),
    segment_size=st.sampled_from([12, 40, 200]),
    seed=st.integers(0, 999),
)
def test_bounds_hold_with_the_exact_count(method, shape, kind, fractions, segment_size, seed):
    image, count, bounds = make_case(seed, shape, kind, fractions, segment_size)
    labels = method(image, count, channel_axis=None, **bounds)
    assert_valid_labels(labels, count, ~image.mask)
    assert_within_bounds(labels, ~image.mask, **bounds)


@settings(max_examples=25)
@given(
    shape=st.sampled_from([(190, 230), (70, 25, 64)]),
    kind=st.sampled_from(["full", "holes", "islands"]),
    fractions=st.sampled_from(FRACTIONS[:3]),
    seed=st.integers(0, 999),
)
def test_bounds_hold_on_tiles(shape, kind, fractions, seed):
    image, count, bounds = make_case(seed, shape, kind, fractions, 40)
    segmenter = sp.CASSegmenter(count, channel_axis=None, **bounds)
    labels = sp.tiling.segment_tiled(segmenter, image, tile_size=100 if len(shape) == 2 else 40)
    assert_valid_labels(labels, count, ~image.mask)
    assert_within_bounds(labels, ~image.mask, **bounds)


def test_bounds_hold_for_seeds_and_video(segmenter_class, photo):
    bounds, valid = {"min_size": 200, "max_size": 600}, np.ones(photo.shape[:2], bool)
    init = np.random.default_rng(0).random((50, 2)) * 40
    for frame in (photo, np.roll(photo, 3, axis=1), photo[::-1]):
        [init] = segmenter_class(init=init, **bounds).fit_transform([frame])
        assert_valid_labels(init, 50)
        assert_within_bounds(init, valid, **bounds)
        assert_allclose(init.centers, sp.Segmentation.from_labels(init.labels, frame).centers)


def test_max_size_is_in_units_of_spacing(segment, photo):
    expected = segment(photo, 60, max_size=500)
    assert_array_equal(segment(photo, 60, max_size=5, spacing=(0.1, 0.1)), expected)
    assert np.bincount(np.ravel(expected)).max() <= 500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_segments": 50, "max_size": 300}, "max_size=300 with n_segments=50 .* at least 66"),
        (
            {"segment_size": 90, "max_size": 80, "spacing": (2, 2)},
            "max_size=80 with segment_size=90",
        ),
        ({"min_size": 30, "max_size": 20}, "min_size=30 and max_size=20 with n_segments=400"),
        ({"n_segments": 2, "min_size": 10001, "max_size": 10002}, "19800 connected pixels"),
        ({"max_size": 0}, "max_size"),
    ],
)
def test_impossible_bounds_quote_the_arguments(segmenter_class, photo, options, message):
    with pytest.raises(ValueError, match=message):
        segmenter_class(**options).fit([photo])
    with pytest.raises(ValueError, match=message):
        sp.tiling.segment_tiled(segmenter_class(**options), photo, tile_size=1000)


def test_shape_that_cannot_be_divided_raises(method):
    cross = np.zeros((21, 21), bool)
    cross[10] = cross[:, 10] = True
    with pytest.raises(ValueError, match="min_size=15 with n_segments=2 cannot be reached"):
        method(cross * 1.0, 2, min_size=15, mask=cross)


def test_regions_within_bounds_are_not_copied():
    labels = np.arange(6, dtype=np.int32).repeat(4).reshape(4, 6)
    assert enforce_area_bounds(labels, 6, AreaBounds(4, 4)) is labels


@pytest.mark.parametrize("amount", [1, 9, 60, 1000])
@pytest.mark.parametrize("attempt", [0, 1, 7])
def test_transfer_keeps_both_regions_connected(rng, amount, attempt):
    valid = make_valid_mask(rng, (30, 30), "percolation")
    components = ndimage.label(valid)[0]
    valid &= components == np.bincount(components[valid]).argmax()
    labels = np.pad(sp.cas(rng.random(valid.shape), 2, mask=valid), 1, constant_values=-1)
    before, (areas, seeds) = labels.copy(), np.zeros((2, 2), np.int64)
    transfer.measure_areas(labels.ravel(), areas, seeds)
    offsets, scratch = np.array([1, -1, 32, -32]), np.empty((3, labels.size), np.int64)
    regions = transfer.MutableRegions(
        labels.ravel(), offsets, areas, seeds, areas * 0, 999, scratch
    )
    loss = transfer.transfer_pixels(regions, 0, 1, amount, attempt)
    assert loss == np.count_nonzero(labels != before) >= min(amount, (before == 0).sum() - 1)
    assert (before[labels != before] == 0).all()
    assert naive.label_components(labels[None]).max() == 1
    assert_array_equal(areas, np.bincount(labels[labels >= 0]))
    assert_array_equal(labels.take(seeds), [0, 1])


def test_segments_tend_to_a_grid_as_compactness_rises(method, photos):
    spreads = []
    for compactness in (3, 60, 1000):
        labels = method(photos[0], 400, compactness=compactness)
        spreads.append(np.bincount(labels.ravel()).std() / (labels.size / 400))
    assert spreads[0] > spreads[1] > spreads[2]
    assert spreads[2] < 0.15
    assert sp.metrics.compactness(labels) > 0.65
