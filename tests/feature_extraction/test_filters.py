import numpy as np
import pytest
from helpers import make_random_labels
from numpy.testing import assert_allclose

from sklearn_superpixels import CASSegmenter, Segmentation, SuperpixelFeatures, tiling


def shift(values, offset):
    """Return the value at `offset` from each pixel, with NaN outside the image."""
    radius = np.abs(offset).max()
    window = (slice(radius + o, radius + o + n) for o, n in zip(offset, values.shape, strict=True))
    return np.pad(values, radius, constant_values=np.nan)[*window]


def blur(values, sigmas):
    for axis, sigma in zip(np.eye(values.ndim, dtype=int), sigmas, strict=True):
        offsets = range(-int(3 * sigma + 0.5), int(3 * sigma + 0.5) + 1)
        taps = np.exp(-0.5 * (np.array(offsets) / sigma) ** 2)
        stack = np.stack([shift(values, offset * axis) for offset in offsets], axis=-1)
        totals = np.where(np.isnan(values), np.nan, ~np.isnan(stack) @ taps)
        values = np.nan_to_num(stack) @ taps / totals
    return values


def compute_derivatives(values, gains):
    axes = np.eye(values.ndim, dtype=int)
    gradient = np.stack([(shift(values, a) - shift(values, -a)) / 2 for a in axes], axis=-1)
    hessian = np.empty((*values.shape, values.ndim, values.ndim))
    for i, j in np.ndindex(values.ndim, values.ndim):
        a, b = axes[i], axes[j]
        if i == j:
            hessian[..., i, j] = shift(values, a) + shift(values, -a) - 2 * values
        else:
            diagonal = shift(values, a + b) + shift(values, -a - b)
            hessian[..., i, j] = (diagonal - shift(values, a - b) - shift(values, b - a)) / 4
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(hessian) * np.outer(gains, gains))
    return np.linalg.norm(np.nan_to_num(gradient) * gains, axis=-1), eigenvalues


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [
        ((1, 1), (1, 1)),
        ((9, 1), (1, 1)),
        ((21, 35), (1, 1)),
        ((12, 16), (6, 2)),
        ((1, 5, 9), (1, 1, 1)),
        ((9, 10, 17), (1, 1, 1)),
        ((7, 8, 9), (0.5, 0.2, 0.2)),
    ],
)
def test_filters_match_oracle(shape, spacing):
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=shape, dtype=np.uint8)
    labels = make_random_labels(rng, shape, 6, no_data_fraction=0.05)
    labels.flat[0] = 0
    segmentation = Segmentation.from_labels(labels, image, spacing=spacing)
    features = SuperpixelFeatures("filters").set_output(transform="pandas")
    table, sides = features.fit_transform([segmentation]), np.divide(spacing, min(spacing))
    smoothed = lightness = np.where(labels < 0, np.nan, image / 2.55)
    for sigma, increment in [(1, 1), (2, 3**0.5), (4, 12**0.5)]:
        smoothed = blur(smoothed, increment / sides)
        gradient, eigenvalues = compute_derivatives(smoothed, sigma / sides)
        responses = {
            "contrast": lightness - smoothed,
            "gradient": gradient,
            "hessian_max": eigenvalues[..., -1],
            "hessian_min": eigenvalues[..., 0],
            "ridge": np.ptp(eigenvalues, axis=-1),
        }
        regions = [segmentation == k for k in range(segmentation.n_segments)]
        for name, values in responses.items():
            expected = [values[each].mean() / (smoothed[each].mean() + 16) for each in regions]
            assert_allclose(table[f"L_{name}_{sigma}"], expected, atol=5e-5)


@pytest.mark.parametrize(
    ("n_channels", "expected"),
    [(1, {"L"}), (3, {"L"}), (2, {"band_0", "band_1"}), (5, {"brightness"})],
)
def test_filtered_channels(n_channels, expected):
    image = np.random.default_rng(0).random((8, 9, n_channels))
    names = SuperpixelFeatures("filters").fit([(image, np.eye(8, 9, dtype=int))]).feature_names_
    assert {
        n.removesuffix("_ridge_1") for n in names if "ridge_1" in n and "near" not in n
    } == expected


@pytest.mark.parametrize("n_scales", [1, 4])
@pytest.mark.parametrize("n_channels", [1, 30])
def test_default_groups_on_tiles(photo, n_scales, n_channels):
    image = photo @ np.random.default_rng(0).random((3, n_channels))
    image += np.random.default_rng(1).normal(size=image.shape)
    [segmentation] = CASSegmenter(200, channel_axis=-1).fit_transform([image])
    features = SuperpixelFeatures(n_scales=n_scales)
    actual = tiling.features_tiled(features, image, segmentation.labels, tile_size=40)
    assert_allclose(actual, features.fit_transform([segmentation]), rtol=1e-5, atol=1e-5)
