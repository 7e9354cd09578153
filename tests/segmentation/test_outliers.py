"""Outliers are compressed, so that they keep their order without dominating the distance."""

import numpy as np
import pytest
from scipy import ndimage

from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels._engine import FeaturePlanes
from sklearn_superpixels.datasets import make_scenes
from sklearn_superpixels.metrics import achievable_segmentation_accuracy

MAGNITUDES = np.r_[np.linspace(0.01, 4, 100), np.geomspace(4.1, 1e38, 200)]
RAMP = np.r_[-MAGNITUDES[::-1], MAGNITUDES][None]
LOADERS = {
    "band": lambda ramp: FeaturePlanes.from_pixels(as_pixels(ramp), False, (0, 1)),
    "channel": lambda ramp: FeaturePlanes.from_channels([ramp], [(0, 1)]),
    "lab": lambda ramp: FeaturePlanes.from_pixels(as_pixels(np.dstack([ramp] * 3)), True, (0, 1)),
}


@pytest.mark.parametrize("name", LOADERS)
def test_scaling_is_strictly_monotone_and_bounded(name):
    assert (np.diff(LOADERS[name](RAMP).get_channel(0)) > 0).all()
    assert np.abs(LOADERS[name](RAMP * 1e200).get_channel(0)).max() < 2000


@pytest.mark.parametrize("name", ["band", "channel"])
def test_scaling_is_linear_near_the_range_and_keeps_no_data(name):
    ramp = np.r_[np.linspace(-1.25, 2.25, 36), np.nan][None]
    np.testing.assert_allclose(LOADERS[name](ramp).get_channel(0), 100 * ramp, atol=1e-4)


def test_rare_bright_objects_keep_inner_detail(method):
    rng, (rows, columns) = np.random.default_rng(0), np.indices((400, 400))
    distances = np.min([np.hypot(rows - y, columns - x) for y, x in [(60, 90), (300, 211)]], axis=0)
    is_nucleus = distances < 7.2
    intensities = np.select([is_nucleus, distances < 12], [4000.0, 1000], 100)
    labels = method(rng.poisson(ndimage.gaussian_filter(intensities, 1)).astype(np.uint16), 600)
    fractions = ndimage.mean(is_nucleus, labels, range(600))
    assert (fractions[labels[is_nucleus]] > 0.5).mean() > 0.85


@pytest.mark.parametrize("value", [65535, 1e20, -1e300])
@pytest.mark.parametrize("channels", [0, slice(None)])
def test_hot_pixels_do_not_lower_accuracy(method, value, channels):
    images, masks = make_scenes(12, (120, 160), ragged=False, random_state=0)
    losses = []
    for scene, mask in zip(images, masks, strict=True):
        image = scene[..., channels].astype(np.float64)
        expected = achievable_segmentation_accuracy(mask, method(image, 100))
        image[40, 50] = image.flat[7777] = value
        losses.append(expected - achievable_segmentation_accuracy(mask, method(image, 100)))
    assert np.mean(losses) < 0.003
