"""`segment_size`, `min_size`, `sigma` per axis, metadata, and the count on masks with islands."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from helpers import assert_valid_labels
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import sklearn_superpixels as sp


def get_areas(labels):
    labels = np.asarray(labels)
    return np.bincount(labels[labels >= 0])


def test_segment_size_sets_the_count_from_valid_pixels(segment, photo):
    assert_array_equal(segment(photo, 7, segment_size=330), segment(photo, 60))
    assert segment(photo, segment_size=3.3, spacing=(0.1, 0.1)).max() == 59
    half = np.where(np.arange(120)[:, None] < 60, photo[..., 0], np.nan)
    assert segment(half, segment_size=330).max() == 29
    assert segment(photo, segment_size=1e9).max() == 0


def test_segment_size_applies_to_each_image(segmenter_class, photo):
    results = segmenter_class(segment_size=100).fit_transform([photo[:50, :40], photo[:30, :30]])
    assert [each.n_segments for each in results] == [20, 9]


def test_metadata_spacing_sets_the_units(segmenter_class, photo, tmp_path):
    path, volume = tmp_path / "stack.tif", photo[:, :100, 0].reshape(6, 20, 100)
    metadata = {"axes": "ZYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(path, volume, imagej=True, resolution=(2, 2), metadata=metadata)
    segmenter = segmenter_class(segment_size=200, min_size=50, spacing="metadata")
    [segmentation] = segmenter.fit_transform([path])
    assert_allclose(segmentation.spacing, (2, 0.5, 0.5))
    assert_valid_labels(segmentation, 30)
    assert get_areas(segmentation).min() >= 100
    with pytest.raises(ValueError, match="spacing='metadata'"):
        segmenter.fit([photo])


@settings(max_examples=60)
@given(
    method=st.sampled_from([sp.cas, sp.dslic]),
    shape=st.sampled_from([(1, 200), (50, 70), (120, 101), (9, 30, 33)]),
    n_segments=st.integers(1, 40),
    fraction=st.sampled_from([0.05, 0.3, 0.6, 0.9]),
    seed=st.integers(0, 99),
)
def test_min_size_holds_with_the_exact_count(method, shape, n_segments, fraction, seed):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), seed % 3)
    min_size = int(fraction * image.size / n_segments)
    labels = method(image, n_segments, min_size=min_size, channel_axis=None)
    assert_valid_labels(labels, n_segments)
    assert get_areas(labels).min() >= min_size


def test_whole_islands_may_be_below_min_size(method, photo):
    mask = np.ones(photo.shape[:2], bool)
    mask[3, :4] = mask[:4, 3] = False
    labels = method(photo, 40, min_size=200, mask=mask)
    assert_valid_labels(labels, 40, mask)
    assert np.sort(get_areas(labels))[0] == 9
    assert np.sort(get_areas(labels))[1] >= 200


@pytest.mark.parametrize("fraction", [0.1, 0.4, 0.8])
def test_merger_min_size_holds_after_sweeps(photo, fraction):
    fine = sp.CASSegmenter(400, spacing=(2, 2)).fit_transform([photo])
    min_area = int(fraction * photo[..., 0].size / 50)
    [merged] = sp.RegionMerger(50, min_size=4 * min_area).fit_transform(fine)
    assert_valid_labels(merged, 50)
    assert get_areas(merged).min() >= min_area


def test_merger_min_size_without_sweeps_is_nested(photo):
    fine = sp.CASSegmenter(400).fit_transform([photo])
    merger = sp.RegionMerger(50, min_size=100, n_sweeps=0)
    [merged], [tree] = merger.fit_transform(fine), merger.merge_trees(fine)
    assert_array_equal(merged, tree.cut(50))
    assert get_areas(merged).min() >= 100
    assert sp.metrics.achievable_segmentation_accuracy(merged, fine[0]) == 1


def test_impossible_min_size_raises(segment, photo):
    with pytest.raises(ValueError, match=r"min_size=400 .*n_segments=50"):
        segment(photo, 50, min_size=400)
    with pytest.raises(ValueError, match=r"min_size=400 .*segment_size=300"):
        segment(photo, segment_size=300, min_size=400)


@pytest.mark.parametrize("n_sweeps", [0, 3])
def test_impossible_merger_min_size_raises(photo, n_sweeps):
    fine = sp.CASSegmenter(200).fit_transform([photo])
    with pytest.raises(ValueError, match=r"min_size=400 .*n_segments=50"):
        sp.RegionMerger(50, min_size=400, n_sweeps=n_sweeps).fit_transform(fine)


@pytest.mark.parametrize(("n_specks", "expected"), [(10, 40), (11, 41), (50, 80)])
@pytest.mark.filterwarnings("ignore:.*islands")
def test_small_islands_take_at_most_a_quarter(method, photo, n_specks, expected):
    mask = np.ones(photo.shape[:2], bool)
    mask[:2], mask[0, : 2 * n_specks : 2] = False, True
    assert_valid_labels(method(photo, 40, mask=mask), expected, mask)


def test_islands_of_the_mean_size_add_no_segments(method, photo):
    rows, columns = np.indices(photo.shape[:2])
    mask = (rows % 15 > 0) & (columns % 15 > 0)
    mask[1, 1:80:15] = False
    assert_valid_labels(method(photo, 88, mask=mask), 88, mask)


def test_sigma_per_axis(method, photo):
    assert_array_equal(method(photo, 30, sigma=(2, 2)), method(photo, 30, sigma=2))
    assert_array_equal(method(photo, 30, sigma=np.zeros(2)), method(photo, 30))
    rows = np.repeat(photo[:, :1, 0], 90, axis=1)  # Blurring along a constant axis has no effect.
    asa = sp.metrics.achievable_segmentation_accuracy
    assert asa(rows, method(rows, 300, sigma=(0, 5))) > asa(rows, method(rows, 300, sigma=(5, 0)))
    options = {"spacing": (2, 1)}
    assert_array_equal(method(photo, sigma=(1, 2), **options), method(photo, sigma=2, **options))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("segment_size", 0),
        ("segment_size", 0.5),
        ("min_size", -1),
        ("min_size", "9"),
        ("sigma", (1,)),
        ("sigma", (1, -1)),
        ("sigma", ()),
        ("spacing", "file"),
    ],
)
def test_invalid_size_raises(segment, photo, name, value):
    with pytest.raises(ValueError, match=name):
        segment(photo, **{name: value})


def test_fit_memory_does_not_grow_with_the_batch(photos):
    peaks = []
    for count in (1, 2, 30):
        tracemalloc.start()
        sp.CASSegmenter(20).fit([photos[0]] * count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
