"""Boundaries in a small part of the value range, and in noise."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels._engine.filters import noise
from sklearn_superpixels._engine.segmentation import segment
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa


def compute_achievable_dice(target, labels):
    is_selected = (ndimage.mean(target, labels, range(labels.max() + 1)) > 0.5)[labels]
    return 2 * (is_selected & target).sum() / (is_selected.sum() + target.sum())


@pytest.fixture
def phantom(rng):
    """A CT volume, and the mask of an organ 30 HU above the tissue between air and bone."""
    z, y, x = np.indices((48, 110, 120))
    organ = np.linalg.norm([(z - 22) / 18, (y - 48) / 22, (x - 44) / 24], axis=0) < 1
    body, bone = np.hypot((y - 55) / 44, (x - 60) / 52) < 1, np.hypot(y - 85, x - 62) < 7
    values = np.select([bone, organ, body], [1200.0, 75, 45], -1000)
    return rng.normal(ndimage.gaussian_filter(values, 0.7), 10).astype(np.int16), organ


@pytest.fixture
def counts(rng):
    """Photon counts of less than one a pixel, and the regions of their three rates."""
    y, x = np.indices((240, 250))
    regions = (np.hypot(y - 125, x - 115) < 90).astype(int) + (np.hypot(y - 100, x - 140) < 35)
    return rng.poisson(np.array([0.05, 0.2, 0.6])[regions]).astype(np.uint8), regions


@pytest.mark.parametrize("value_range", [None, (-160, 240), (-1024, 3071)])
def test_organ_between_air_and_bone(method, phantom, value_range):
    labels = method(phantom[0], 400, channel_axis=None, value_range=value_range)
    assert compute_achievable_dice(phantom[1], labels) > 0.93


def test_organ_on_tiles_and_through_steps(segmenter_class, phantom):
    volume, organ = phantom
    tiled = sp.tiling.segment_tiled(segmenter_class(900, channel_axis=None), volume, tile_size=64)
    steps = make_pipeline(sp.BandFeatures(channel_axis=None), segmenter_class(400))
    assert compute_achievable_dice(organ, tiled) > 0.93
    assert compute_achievable_dice(organ, steps.fit_transform([volume])[0].labels) > 0.93


@pytest.mark.parametrize("temperature", [-200, 60, 900])
def test_ambient_temperatures_beside_one_extreme_object(rng, method, temperature):
    fields = KDTree(rng.random((12, 2)) * (200, 300)).query(np.indices((200, 300)).T)[1].T
    fields[60:110, 150:200] = 12
    temperatures = np.append(rng.permutation(np.linspace(18, 24, 12)), temperature)
    image = rng.normal(ndimage.gaussian_filter(temperatures[fields], 1), 0.06)
    assert asa(fields, method(image, 100)) > 0.98


@pytest.mark.parametrize("channels", [0, slice(None)])
def test_value_range_is_a_display_window(method, photo, channels):
    image = photo[..., channels]
    expected = method(image.clip(60, 180), 50, value_range=(60, 180))
    assert_array_equal(method(image, 50, value_range=(60, 180)), expected)


@pytest.mark.parametrize("peak", [3000, 12000])
def test_small_bright_spots_keep_their_cores(rng, method, peak):
    y, x = np.indices((400, 400))
    spots = np.exp(-((y % 97 - 51) ** 2 + (x % 101 - 44) ** 2) / (2 * 2.6**2))
    labels = method(rng.poisson(200 + peak * spots), 640)
    assert compute_achievable_dice(spots > 0.5, labels) > 0.65


@pytest.mark.parametrize("convert", [np.asarray, lambda x: x / 7.0, lambda x: np.dstack([x] * 3)])
def test_sparse_counts_are_smoothed(method, counts, convert):
    assert asa(counts[1], method(convert(counts[0]), 100)) > 0.965


def test_sparse_counts_on_every_route(segmenter_class, counts, monkeypatch):
    image, regions = counts
    segmenter = segmenter_class(100)
    [stepped] = make_pipeline(sp.BandFeatures(), segmenter).fit_transform([image])
    assert asa(regions, stepped) > 0.965
    assert asa(regions, sp.tiling.segment_tiled(segmenter, image, tile_size=150)) > 0.965
    crops = [image[:120, :120], image[60:180, 60:180]]
    expected = segmenter.fit_transform(crops)
    monkeypatch.setattr(segment, "MIN_BATCH_SIZE", 1)
    assert_array_equal(segmenter.fit_transform(crops), expected)


def test_only_sparse_counts_are_smoothed(rng, method, counts):
    with_object = counts[0].copy()
    with_object[50:54, 50:54] = 200
    lines = np.indices((200, 200)).min(axis=0) % 20 == 0
    for image in (with_object, lines, rng.normal(size=(200, 200))):
        assert_array_equal(method(image, 60), method(image, 60, sigma=(0, 0)))


def test_noise_share(rng):
    samples, ranges = rng.poisson(0.4, (3, 500, 2)).astype(float), np.array([[0.0, 2], [0, 4]])
    samples[1, :200] = samples[0, :200]
    scaled = (samples / ranges[:, 1]).clip(0, 1)
    expected = np.square(scaled[1:] - scaled[0]).mean(axis=(0, 1)).sum() / 2
    expected /= scaled.var(axis=(0, 1)).sum()
    assert noise.measure_noise_share(samples, ranges) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(1, 300), (300, 1), (40, 50), (5, 9, 11)], ids=str)
@pytest.mark.parametrize("valid_fraction", [1, 0.8, 0.3])
def test_sampled_neighbors_are_adjacent_and_valid(rng, shape, valid_fraction):
    valid = rng.random(shape) < valid_fraction
    indices = noise.select_neighborhoods(shape, 1, valid)
    positions = np.array(np.unravel_index(indices, shape))
    assert indices.size
    assert valid.take(indices).all()
    assert np.abs(positions[:, 1:] - positions[:, :1]).sum(axis=0).max() == 1
