"""Region measurements that metrics, tables and merging share."""

import numpy as np
from scipy import sparse

from .._engine import ChannelStatistics, RunLengthLabels
from .._io.arrays import count_channels
from .._io.images import Pixels
from .._utils.arrays import FloatArray, ImageArray, MaskArray


def compute_roundness(areas: FloatArray, perimeters: FloatArray, ndim: int) -> FloatArray:
    """Compute the isoperimetric quotient, which is 1 for a disc or ball."""
    if ndim == 2:
        return np.asarray(4 * np.pi * areas / perimeters**2)
    return np.asarray(36 * np.pi * areas**2 / perimeters**3)


def make_transition_matrix(adjacency: sparse.csr_array) -> sparse.csr_array:
    """Normalize each row of `adjacency` to sum to 1. An isolated region gets a self-loop."""
    degrees, transitions = adjacency @ np.ones(adjacency.shape[0]), adjacency.copy()
    transitions.data /= np.repeat(degrees, np.diff(adjacency.indptr))
    if degrees.all():
        return transitions
    return (transitions + sparse.diags_array(1.0 * (degrees == 0))).tocsr()


def exclude_missing_values(
    statistics: ChannelStatistics, regions: RunLengthLabels, values: ImageArray, missing: MaskArray
) -> None:
    """Measure `statistics` again, in place, without the `values` that are `missing`.

    Both arrays have channels last. A region that lacks a channel altogether gets NaN.
    """
    labels, n_channels = regions.decode().ravel(), values.shape[-1]
    values, missing = values.reshape(-1, n_channels), missing.reshape(-1, n_channels)
    is_affected = np.zeros(regions.n_regions + 1, bool)
    is_affected[labels[count_channels(missing) > 0]] = True
    is_affected[-1] = False
    affected_rows = np.flatnonzero(is_affected)
    pixel_indices = np.flatnonzero(is_affected[labels])
    pixel_indices = pixel_indices[np.argsort(labels[pixel_indices], kind="stable")]
    affected_areas = regions.areas[affected_rows].astype(np.intp)
    affected_starts = np.cumsum(affected_areas) - affected_areas
    gaps_of_channel = np.ascontiguousarray(missing.take(pixel_indices, axis=0).T)
    for channel, gaps in enumerate(gaps_of_channel):
        if not gaps.any():
            continue
        has_gaps = np.logical_or.reduceat(gaps, affected_starts)
        rows, areas = affected_rows[has_gaps], affected_areas[has_gaps]
        is_selected, starts = np.repeat(has_gaps, affected_areas), np.cumsum(areas) - areas
        gaps = gaps[is_selected]
        samples = values[pixel_indices[is_selected], channel].astype(np.float64)
        counts = areas - np.add.reduceat(gaps, starts, dtype=np.intp)
        counts = np.where(counts > 0, counts, np.nan)
        samples[gaps] = 0
        means = np.add.reduceat(samples, starts) / counts
        squares = np.square(samples - np.repeat(means, areas))
        squares[gaps], samples[gaps] = 0, np.nan
        statistics.mean[rows, channel] = means
        statistics.variance[rows, channel] = np.add.reduceat(squares, starts) / counts
        statistics.minimum[rows, channel] = np.fmin.reduceat(samples, starts)
        statistics.maximum[rows, channel] = np.fmax.reduceat(samples, starts)


def compute_band_statistics(
    regions: RunLengthLabels, pixels: Pixels, extremes: bool = False
) -> ChannelStatistics:
    """Compute the statistics of each band in the user's units, over the pixels that have it."""
    statistics = regions.compute_band_statistics(pixels, extremes)
    if pixels.missing is not None:
        exclude_missing_values(statistics, regions, pixels.values, pixels.missing)
    return statistics
