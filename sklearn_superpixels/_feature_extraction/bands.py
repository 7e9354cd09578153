"""Statistics of an image's bands in its own units, and their principal components."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .._engine import RunLengthLabels
from .._io.metadata import Pixels
from .._utils.arrays import FloatArray

N_COMPONENTS = 20


def measure_bands(regions: RunLengthLabels, pixels: Pixels, extremes: bool = False) -> FloatArray:
    """Return the mean, standard deviation and, if `extremes`, minimum and maximum of each band.

    The shape is (2 or 4, n_regions, n_channels). A region that lacks a band gets NaN.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        mean, variance, minimum, maximum = regions.compute_band_statistics(pixels, extremes)
    table = np.array([mean, np.sqrt(variance), *([minimum, maximum] if extremes else [])])
    # The engine squares in float32. Measure again where that overflowed, on rescaled values.
    is_overflow = ~np.isfinite(table).all(axis=0)
    if not is_overflow.any():
        return table
    labels = regions.decode().reshape(pixels.values.shape[:3])
    for channel in np.flatnonzero(is_overflow.any(axis=0)):
        selected = np.append(is_overflow[:, channel], False)[labels]
        if pixels.missing is not None:
            selected &= ~pixels.missing[..., channel]
        if not selected.any():
            continue
        rows, ids = np.unique(labels[selected], return_inverse=True)
        values = pixels.values[..., channel][selected].astype(np.float64)
        index = np.arange(len(rows))
        units = np.maximum(ndimage.maximum(np.abs(values), ids, index), 1)
        functions = (ndimage.mean, ndimage.standard_deviation, ndimage.minimum, ndimage.maximum)
        for statistic, function in zip(table, functions, strict=False):
            statistic[rows, channel] = function(values / units[ids], ids, index) * units
    return table


def measure_extra_channel(regions: RunLengthLabels, channel: FloatArray) -> FloatArray:
    """Return `measure_bands` of a channel that a pixel-feature step added."""
    values = channel.reshape(*(1, *regions.shape)[-3:], 1)
    is_missing = np.isnan(values)
    pixels = Pixels(values, ~is_missing[..., 0], regions.shape)
    if is_missing.any() and (is_missing.reshape(regions.shape) & (regions.decode() >= 0)).any():
        pixels.missing = is_missing
    return measure_bands(regions, pixels)


def measure_means(
    regions: RunLengthLabels, pixels: Pixels, extra_channels: Mapping[str, FloatArray]
) -> FloatArray:
    """Return the mean of each band and extra channel, (n_regions, n_channels)."""
    extra_means = [measure_extra_channel(regions, values)[0] for values in extra_channels.values()]
    return np.hstack([measure_bands(regions, pixels)[0], *extra_means])


class BandProjection(NamedTuple):
    """The principal components of standardized bands. Inputs have the value range at 0..1."""

    center: FloatArray  # (n_channels,)
    matrix: FloatArray  # (n_channels, n_components)


def scale_to_unit_range(values: FloatArray, value_range: FloatArray) -> FloatArray:
    return np.asarray((values - value_range[:, 0]) / np.ptp(value_range, axis=1))


def fit_band_projection(samples: FloatArray) -> BandProjection:
    """Fit the projection to pixels of shape (count, n_channels), ignoring outliers."""
    samples = np.clip(samples, *np.quantile(samples, [0.005, 0.995], axis=0))
    center, std = samples.mean(axis=0), samples.std(axis=0)
    std = np.where(std > 1e-9, std, 1.0)
    standardized = (samples - center) / std
    vectors = np.linalg.eigh(standardized.T @ standardized).eigenvectors[:, ::-1][:, :N_COMPONENTS]
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    return BandProjection(center, vectors * signs / std[:, None])
