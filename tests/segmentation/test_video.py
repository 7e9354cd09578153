"""With ``init=previous``, labels stay on the same parts of the scene."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_valid_labels, make_disc
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

import sklearn_superpixels as sp
from sklearn_superpixels._engine import estimate_motion
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa


def segment_video(segmenter_class, frames, n_segments, **parameters):
    results = [None]
    for frame in frames:
        results += segmenter_class(n_segments, init=results[-1], **parameters).fit_transform(
            [frame]
        )
        assert_valid_labels(results[-1], n_segments)
    return results[1:]


def add_noise(frames, sigma):
    rng = np.random.default_rng(0)
    return [rng.normal(frame, sigma).clip(0, 255).astype(np.uint8) for frame in frames]


@pytest.mark.parametrize(("sigma", "min_agreement"), [(0, 1), (3, 0.92)])
def test_static_scene_keeps_its_labels(segmenter_class, photo, sigma, min_agreement):
    first, *_, last = segment_video(segmenter_class, add_noise([photo] * 8, sigma), 50)
    assert (first == last).mean() >= min_agreement


@pytest.mark.parametrize("weights", ["shared", "uniform", {"L": 1, "texture": 1}])
def test_static_scene_with_fixed_weights(photo, weights):
    first, last = segment_video(sp.CASSegmenter, [photo] * 2, 50, weights=weights)
    assert (first == last).mean() > 0.98


def test_labels_follow_a_pan(segmenter_class, photos):
    frames = [photos[0][100 + 2 * t : 300 + 2 * t, 300 - 4 * t : 540 - 4 * t] for t in range(8)]
    first, *_, last = segment_video(segmenter_class, add_noise(frames, 2), 100)
    assert (first[14:, :-28] == last[:-14, 28:]).mean() > 0.85


def test_labels_follow_an_object_on_a_static_background(segmenter_class, photos):
    frames = [photos[1][:160, :240].copy() for _ in range(8)]
    for t, frame in enumerate(frames):
        frame[50:110, 30 + 3 * t : 90 + 3 * t] = photos[0][150:210, 150:210]
    first, *_, last = segment_video(segmenter_class, add_noise(frames, 2), 80)
    assert (first[50:110, 30:90] == last[50:110, 51:111]).mean() > 0.8
    assert (first[:, 150:] == last[:, 150:]).mean() > 0.85


def test_labels_follow_a_moving_volume(segmenter_class):
    field = ndimage.gaussian_filter(np.random.default_rng(0).random((24, 60, 60)), 2)
    frames = [field[t : 20 + t, :48, 2 * t : 48 + 2 * t] for t in range(4)]
    first, *_, last = segment_video(segmenter_class, frames, 40, channel_axis=None)
    assert (first[3:, :, 6:] == last[:-3, :, :-6]).mean() > 0.75


def test_new_object_gets_its_own_segment(method, photos):
    frame = photos[1][:160, :240].copy()
    [previous] = sp.CASSegmenter(80).fit_transform([frame])
    frame[70:82, 100:112] = 255, 0, 255  # This also overwrites the previous frame.
    labels = method(frame, init=previous)
    assert (labels == labels[75, 105]).sum() == pytest.approx(144, abs=10)
    assert (labels == previous).mean() > 0.7


def test_scene_cut_gives_the_independent_segments(method, photos):
    [previous] = sp.CASSegmenter(80).fit_transform([photos[1][100:300, 200:450]])
    frame = photos[0][100:300, 200:450]
    assert asa(method(frame, 80), method(frame, init=previous)) == 1


def test_previous_without_data_or_of_another_dimension(method, photo):
    [empty] = sp.CASSegmenter().fit_transform([np.full((9, 9), np.nan)])
    assert_array_equal(method(photo, 30, init=empty), method(photo, 30))
    with pytest.raises(ValueError, match="init has shape"):
        method(photo, init=sp.Segmentation.from_labels(np.zeros((3, 4, 5), int)))


@settings(max_examples=60)
@given(
    shapes=st.lists(
        st.sampled_from([(1, 90), (40, 3), (40, 50), (61, 33)]), min_size=2, max_size=2
    ),
    no_data_fraction=st.sampled_from([0, 0.1, 0.5]),
    has_image=st.booleans(),
    min_size=st.sampled_from([None, 3]),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore:n_segments")
def test_changed_shapes_and_masks_give_valid_labels(
    shapes, no_data_fraction, has_image, min_size, seed
):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.random((70, 100)), seed % 4)
    first, second = (
        np.where(rng.random(shape) < no_data_fraction, np.nan, field[: shape[0], : shape[1]])
        for shape in shapes
    )
    [previous] = sp.CASSegmenter(8).fit_transform([first])
    previous, valid = previous if has_image else replace(previous, image=None), ~np.isnan(second)
    min_size = None if no_data_fraction else min_size
    labels = sp.cas(second, init=previous, min_size=min_size)
    count = max(min(previous.n_segments, valid.sum()), ndimage.label(valid)[1])
    assert_valid_labels(labels, count, valid)
    assert np.bincount(labels[valid]).min() >= (min_size or 1)


def test_motion_of_each_region():
    previous = np.random.default_rng(0).random((60, 80), np.float32)
    labels = np.int32(np.arange(60)[:, None] // 20 * 4 + np.arange(80) // 20)
    frame = np.roll(previous, (2, -7), (0, 1)) + np.float32(5)
    frame[17:37, 44:64] = previous[20:40, 40:60]
    global_shift, shifts = estimate_motion(labels, 12, previous, frame)
    assert_array_equal([global_shift, shifts[1], shifts[6]], [[2, -7], [2, -7], [-3, 4]])


@pytest.mark.parametrize("shift", [(0, 8), (-22, 27), (28, -28), (1, 15, -16)])
def test_global_motion_beyond_the_search_radius(shift):
    shape = (5, 160, 200)[-len(shift) :]
    previous = ndimage.gaussian_filter(np.random.default_rng(0).random(shape, np.float32), 2)
    labels = np.int32(np.indices(shape)[-1] // 20)
    frame = np.roll(previous, shift, range(len(shape)))
    assert_array_equal(estimate_motion(labels, 10, 1000 * previous, 1000 * frame)[0], shift)


@pytest.mark.parametrize("frame", [np.ones((60, 80)), make_disc()], ids=["constant", "disc"])
def test_flat_scene_keeps_its_labels(segmenter_class, frame):
    first, *_, last = segment_video(segmenter_class, [frame] * 3, 20)
    assert_array_equal(first, last)


@pytest.mark.parametrize("step", [(0, 15), (9, -6)])
def test_labels_follow_a_fast_pan(segmenter_class, photos, step):
    corners = np.add((100, 150), np.outer(range(4), step))
    frames = [photos[0][y : y + 240, x : x + 320] for y, x in corners]
    first, *_, last = segment_video(segmenter_class, add_noise(frames, 2), 100)
    expected = ndimage.shift(first.labels, corners[0] - corners[-1], order=0, cval=-1)
    assert (last == expected)[expected >= 0].mean() > 0.85
