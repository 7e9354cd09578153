"""Statistics per segment of an array that covers the image at another resolution.

A coarser array is interpolated linearly, without an upsampled copy. Each row of labels is cut
into spans that lie in one segment and between two grid points. The interpolated values are linear
along a span, so its end points determine its mean, variance and extremes. For an array that is not
coarser, the labels are repeated to its shape and each value is a span.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._utils.arrays import CountArray, FloatArray, ImageArray, IndexArray, LabelArray
from .._utils.validation import check_choice

STATISTICS = ("mean", "std", "min", "max")
MAX_BLOCK_PIXELS = 1 << 18
MAX_BLOCK_VALUES = 1 << 20


class Spans(NamedTuple):
    """The spans of a block of rows."""

    labels: IndexArray
    lengths: CountArray
    first_positions: list[FloatArray]  # Grid coordinates along each axis.
    last_positions: list[FloatArray]


class Samples(NamedTuple):
    """Spans by the values at their ends, each (n_spans, n_channels). NaN is missing."""

    labels: IndexArray
    lengths: CountArray
    first: FloatArray
    last: FloatArray


def _generate_label_blocks(
    labels: LabelArray, shape: tuple[int, ...], block_pixels: float
) -> Iterator[tuple[IndexArray, LabelArray]]:
    """Yield flat row indices and their labels, with the labels repeated to fill `shape`."""
    indices = [
        ((np.arange(size) + 0.5) * (old_size / size)).astype(np.intp)
        for size, old_size in zip(shape, labels.shape, strict=True)
    ]
    row_count, width = math.prod(shape[:-1]), shape[-1]
    step = max(1, int(min(block_pixels, MAX_BLOCK_PIXELS) / width))
    for start in range(0, row_count, step):
        rows = np.arange(start, min(start + step, row_count))
        coordinates = np.unravel_index(rows, shape[:-1])
        block = labels[*(index[c] for index, c in zip(indices, coordinates, strict=False))]
        if block.max() >= 0:
            yield rows, block if width == labels.shape[-1] else block[:, indices[-1]]


def _generate_spans(
    labels: LabelArray, grid_shape: tuple[int, ...], block_pixels: float
) -> Iterator[Spans]:
    shape = tuple(map(max, labels.shape, grid_shape, strict=True))
    *row_positions, column_positions = (
        (np.arange(size) + 0.5) * (grid_size / size) - 0.5
        for size, grid_size in zip(shape, grid_shape, strict=True)
    )
    is_cell_start = np.diff(np.floor(column_positions), prepend=-2) > 0
    for rows, block in _generate_label_blocks(labels, shape, block_pixels):
        is_start = np.tile(is_cell_start, (len(block), 1))
        is_start[:, 1:] |= block[:, 1:] != block[:, :-1]
        starts = np.flatnonzero(is_start)
        has_label = block.ravel()[starts] >= 0
        lengths = np.diff(starts, append=block.size)[has_label]
        y, x = np.divmod(starts[has_label], shape[-1])
        coordinates = np.unravel_index(rows, shape[:-1])
        leading = [p[c][y] for p, c in zip(row_positions, coordinates, strict=True)]
        first, last = column_positions[x], column_positions[x + lengths - 1]
        yield Spans(block[y, x], lengths, [*leading, first], [*leading, last])


def _make_interpolation_matrix(
    positions: list[FloatArray], grid_shape: tuple[int, ...]
) -> sparse.csr_array:
    """Return the weight of each grid point (columns) at each of `positions` (rows)."""
    count = len(positions[0])
    indices, weights = np.zeros((1, count), np.intp), np.ones((1, count))
    for position, size in zip(positions, grid_shape, strict=True):
        position = np.clip(position, 0, size - 1)
        lower = position.astype(np.intp)
        fraction = position - lower
        indices = indices * size + lower
        if fraction.any():
            indices = np.vstack([indices, indices + (fraction > 0)])
            weights = np.vstack([weights * (1 - fraction), weights * fraction])
    offsets = np.arange(count + 1) * len(indices)
    shape = (count, math.prod(grid_shape))
    return sparse.csr_array((weights.T.ravel(), indices.T.ravel(), offsets), shape)


def _make_sum_matrix(labels: IndexArray, lengths: CountArray) -> tuple[slice, sparse.csc_array]:
    """Return a range of segments, and the matrix that sums span values over their pixels."""
    start, stop = labels.min(), labels.max() + 1
    columns = (lengths.astype(np.float64), labels - start, np.arange(len(labels) + 1))
    return slice(start, stop), sparse.csc_array(columns, (stop - start, len(labels)))


def _as_floats(values: ImageArray) -> FloatArray:
    return np.ma.filled(values.astype(np.float64, copy=False), np.nan)


def _check_finite(values: FloatArray) -> None:
    if np.isinf(values).any():
        raise ValueError("The feature map has infinite values. Clip them, or set them to NaN.")


def _compute_weighted_sums(weights: Any, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return ``weights @ values`` without the NaN values, and the weights that remain."""
    sums = weights @ values
    if np.isfinite(sums).all():
        return sums, (weights @ np.ones(len(values)))[:, None]
    is_missing = np.isnan(values)
    _check_finite(sums := weights @ np.where(is_missing, 0, values))
    return sums, weights @ ~is_missing


class _Pooler:
    """Reduces one feature map over the segments of one label map."""

    def __init__(self, labels: LabelArray, n_segments: int, feature_map: ImageArray) -> None:
        self.labels, self.grid_shape = labels, feature_map.shape[: labels.ndim]
        self.values = feature_map.reshape(math.prod(self.grid_shape), -1)
        self.table_shape = (n_segments, self.values.shape[1])
        self.block_pixels = MAX_BLOCK_VALUES / self.values.shape[1]
        self.is_coarse = np.less(self.grid_shape, labels.shape).any()

    def _sum_grid_points(self, weights: sparse.csr_array) -> tuple[FloatArray, FloatArray]:
        start, stop = weights.indices.min(), weights.indices.max() + 1
        weights = sparse.csr_array((weights.data, weights.indices - start, weights.indptr))
        return _compute_weighted_sums(weights, _as_floats(self.values[start:stop]))

    def _interpolate(self, positions: list[FloatArray]) -> FloatArray:
        weights = _make_interpolation_matrix(positions, self.grid_shape)
        return np.asarray(np.divide(*self._sum_grid_points(weights)))

    def _generate_samples(self) -> Iterator[Samples]:
        if self.is_coarse:
            for spans in _generate_spans(self.labels, self.grid_shape, self.block_pixels):
                ends = map(self._interpolate, (spans.first_positions, spans.last_positions))
                yield Samples(spans.labels, spans.lengths, *ends)
            return
        width = self.grid_shape[-1]
        for rows, block in _generate_label_blocks(self.labels, self.grid_shape, self.block_pixels):
            labels, values = block.ravel(), self.values[rows[0] * width :][: block.size]
            if labels.min() < 0:
                labels, values = labels[labels >= 0], values[labels >= 0]
            floats = _as_floats(values)
            yield Samples(labels, np.ones(len(labels), np.intp), floats, floats)

    def _average_samples(self, transform: Callable[[Samples], FloatArray]) -> FloatArray:
        sums, totals = np.zeros((2, *self.table_shape))
        for samples in self._generate_samples():
            rows, weights = _make_sum_matrix(samples.labels, samples.lengths)
            block_sums, block_totals = _compute_weighted_sums(weights, transform(samples))
            sums[rows] += block_sums
            totals[rows] += block_totals
        return np.asarray(sums / totals)

    def compute_means(self) -> FloatArray:
        if not self.is_coarse:
            return self._average_samples(lambda samples: samples.first)
        # The weights of grid points are summed first, so no span needs its own values.
        sums, totals = np.zeros((2, *self.table_shape))
        block_pixels = self.block_pixels * max(1, self.labels.size / len(self.values))
        for spans in _generate_spans(self.labels, self.grid_shape, block_pixels):
            midpoints = list(np.add(spans.first_positions, spans.last_positions) / 2)
            rows, weights = _make_sum_matrix(spans.labels, spans.lengths)
            weights = weights.tocsr() @ _make_interpolation_matrix(midpoints, self.grid_shape)
            block_sums, block_totals = self._sum_grid_points(weights)
            sums[rows] += block_sums
            totals[rows] += block_totals
        return np.asarray(sums / totals)

    def compute_deviations(self) -> FloatArray:
        means = self.compute_means()

        def compute_squares(samples: Samples) -> FloatArray:
            labels, lengths, first, last = samples
            if first is last:
                return np.square(first - means[labels])
            # The variance of evenly spaced values is this factor times their squared range.
            factors = (lengths + 1) / np.maximum(lengths - 1, 1) / 12
            variances = np.square(last - first) * factors[:, None]
            return np.asarray(np.square((first + last) / 2 - means[labels]) + variances)

        return np.sqrt(self._average_samples(compute_squares))

    def compute_extremes(self, select: np.ufunc) -> FloatArray:
        extremes, n_channels = np.full(self.table_shape, np.nan), self.table_shape[1]
        for labels, _, first, last in self._generate_samples():
            _check_finite(values := first if first is last else select(first, last))
            indices = labels[:, None].astype(np.intp) * n_channels + np.arange(n_channels)
            select.at(extremes.ravel(), indices.ravel(), values.ravel())
        return extremes


def pool_feature_map(
    labels: LabelArray, n_segments: int, values: ImageArray, statistic: str
) -> FloatArray:
    """Return `statistic` over each segment, of `values` from `read_feature_map`."""
    check_choice(statistic, "statistic", STATISTICS)
    pooler = _Pooler(labels, n_segments, values)
    with np.errstate(invalid="ignore"):  # A segment with only missing values gets NaN.
        if statistic in ("min", "max"):
            table = pooler.compute_extremes(np.fmin if statistic == "min" else np.fmax)
        else:
            table = pooler.compute_means() if statistic == "mean" else pooler.compute_deviations()
    dtype = np.promote_types(values.dtype, np.float32) if values.dtype.kind == "f" else np.float64
    return table.astype(dtype, copy=False).reshape(n_segments, *values.shape[labels.ndim :])
