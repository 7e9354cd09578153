"""Loading and filtering planes, against their oracles."""

import naive
import numpy as np
import pytest
from engine_arrays import make_noise
from helpers import from_planes, to_planes
from numpy.testing import assert_allclose, assert_array_equal
from skimage.color import rgb2lab

from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels._engine import FeaturePlanes
from sklearn_superpixels._engine.filters import features, value_range


def test_lab(rng):
    image = rng.integers(256, size=(40, 53, 3), dtype=np.uint8)
    image[0, :3] = [[0, 0, 0], [255, 255, 255], [9, 10, 11]]
    planes = FeaturePlanes.from_pixels(as_pixels(image), True, (0, 255)).data
    assert_allclose(from_planes(planes, 53)[0], rgb2lab(image), atol=0.05)


@pytest.mark.parametrize("n_bands", [1, 2, 5, 16, 37])
def test_bands(rng, shape, n_bands):
    values = make_noise(rng, shape, n_bands)
    planes = FeaturePlanes.from_pixels(
        as_pixels(values, -1, drop_alpha=False), False, (10, 30)
    ).data
    assert_allclose(from_planes(planes, shape[2]), (values - 10) * 5, atol=1e-4)


def test_robust_ranges_exclude_outliers(rng):
    samples = np.vstack([rng.standard_t(freedom, (20, 500)) for freedom in (1, 2, 99)])
    for row, actual in zip(samples, value_range.compute_robust_ranges(samples), strict=True):
        low, high = np.sort(row)[[10, -11]]
        inliers = row[(row >= low - 3 * (high - low)) & (row <= high + 3 * (high - low))]
        assert_array_equal(actual, [inliers.min(), inliers.max()])


def test_contour_and_texture(rng, shape):
    values = make_noise(rng, shape, 4)
    planes = to_planes(values)
    features.add_cas_features(planes, 2, 1)
    for channels, actual in zip(values, from_planes(planes, shape[2]), strict=True):
        luminance = channels[..., :2].mean(axis=-1)
        assert_allclose(actual[..., 2], naive.compute_contour(luminance), atol=1e-4)
        assert_allclose(actual[..., 3], naive.compute_texture(luminance), atol=1e-4)


@pytest.mark.parametrize("downsample_depth", [False, True])
@pytest.mark.parametrize("no_data_fraction", [0, 0.01, 0.4])
def test_downsampling(rng, shape, downsample_depth, no_data_fraction):
    values = make_noise(rng, shape, 3, no_data_fraction)
    expected = naive.downsample(values, 1 + downsample_depth)
    actual = features.downsample_features(to_planes(values), downsample_depth)
    assert_allclose(from_planes(actual, expected.shape[2]), expected, 1e-5)


def test_blur(rng, shape):
    values = make_noise(rng, shape, 1)
    planes = to_planes(values)
    features.blur_planes(planes, 1, (0.75, 1.5, 1.5))
    expected = naive.blur(values[..., 0], (0.75, 1.5, 1.5))
    assert_allclose(from_planes(planes, shape[2])[..., 0], expected, rtol=1e-4)
