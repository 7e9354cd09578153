"""Sums over the runs of each region, for feature tables."""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray, MaskArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.vector import (
    LANES,
    count_bits,
    get_lane_indices,
    load,
    reduce_max,
    reduce_min,
    reduce_sum,
    to_bitmask,
    where,
)
from ..layout import Edges, Planes, Runs


@inline
def _add_outer(
    moments: FloatArray, k: int, i: int, mass: float, z: float, y: float, x: float
) -> None:
    moments[k, i, 0] += mass
    moments[k, i, 1] += mass * z
    moments[k, i, 2] += mass * y
    moments[k, i, 3] += mass * x


@kernel
def compute_shape_moments(
    height: int, runs: Runs, count: int
) -> tuple[FloatArray, IndexArray, IndexArray]:
    """Return per region ``sum(p p')`` for p = (1, z, y, x), the origin of p, and the box."""
    disable_unrolling()
    row_starts, stops, ids = runs
    moments = np.empty((count, 4, 4))
    origins, boxes = np.empty((count, 3), np.int64), np.empty((count, 2, 3), np.int64)
    for k in range(count):
        for i in range(4):
            for j in range(4):
                moments[k, i, j] = 0.0
    for row in range(len(row_starts) - 1):
        z, y, stop = row // height, row % height, 0
        for run in range(row_starts[row], row_starts[row + 1] - 1):
            start, stop = stop, stops[np.uintp(run)]
            if ids[np.uintp(run)] < 0:
                continue
            k, length = np.uintp(ids[np.uintp(run)]), float(stop - start)
            if moments[k, 0, 0] == 0:
                origins[k, 0] = boxes[k, 0, 0] = z
                origins[k, 1] = boxes[k, 0, 1] = boxes[k, 1, 1] = y
                origins[k, 2] = boxes[k, 0, 2] = boxes[k, 1, 2] = start
            boxes[k, 0, 1], boxes[k, 0, 2] = min(boxes[k, 0, 1], y), min(boxes[k, 0, 2], start)
            boxes[k, 1, 0], boxes[k, 1, 1] = z + 1, max(boxes[k, 1, 1], y + 1)
            boxes[k, 1, 2] = max(boxes[k, 1, 2], stop)
            dz, dy = float(z - origins[k, 0]), float(y - origins[k, 1])
            dx = (start + stop - 1) * 0.5 - origins[k, 2]
            _add_outer(moments, k, 0, length, dz, dy, dx)
            _add_outer(moments, k, 1, length * dz, dz, dy, dx)
            _add_outer(moments, k, 2, length * dy, dz, dy, dx)
            _add_outer(moments, k, 3, length * dx, dz, dy, dx)
            moments[k, 3, 3] += length * (length * length - 1) * (1 / 12)
    return moments, origins, boxes


@kernel
def compute_perimeter_corrections(
    ids: LabelArray, pairs: Edges, sizes: FloatArray, count: int, end: float
) -> FloatArray:
    """Return per region `end` times its run count, minus the contacts among its runs."""
    sums = np.empty(count + 1)  # The last entry collects no-data.
    for k in range(count + 1):
        sums[k] = 0.0
    for run in range(len(ids)):
        sums[ids[run]] += end
    for contact in range(len(pairs)):
        k = ids[pairs[contact, 0]]
        sums[k] -= sizes[contact] * (k == ids[pairs[contact, 1]])
    return sums[:count]


@kernel
def compute_channel_statistics(
    planes: Planes, extremes: bool, runs: Runs, count: int
) -> FloatArray:
    """The mean, variance and, if `extremes`, minimum and maximum of each channel, (4, count, n)."""
    disable_unrolling()
    (_, height, n_channels, _), (row_starts, stops, ids) = planes.shape, runs
    # Sums are relative to a region's first value, so that an offset loses no precision.
    table, areas = np.empty((count, n_channels, 5)), np.empty(count)
    for k in range(count):
        areas[k] = 0.0
    for row in range(len(row_starts) - 1):
        z, y, stop = row // height, row % height, 0
        for run in range(row_starts[row], row_starts[row + 1] - 1):
            start, stop = stop, stops[np.uintp(run)]
            if ids[np.uintp(run)] < 0:
                continue
            k = np.uintp(ids[np.uintp(run)])
            if areas[k] == 0:
                for c in range(n_channels):
                    table[k, c, 0] = table[k, c, 1] = 0.0
                    table[k, c, 2] = table[k, c, 3] = table[k, c, 4] = planes[z, y, c, start]
            areas[k] += stop - start
            for x in range(start, stop, LANES):
                in_run = get_lane_indices() < stop - x
                for c in range(n_channels):
                    origin = np.float32(table[k, c, 4])
                    values = where(in_run, load(planes, (z, y, c, x)), origin)
                    table[k, c, 0] += reduce_sum(values - origin)
                    table[k, c, 1] += reduce_sum((values - origin) * (values - origin))
                    if extremes:
                        table[k, c, 2] = min(table[k, c, 2], reduce_min(values))
                        table[k, c, 3] = max(table[k, c, 3], reduce_max(values))

    out = np.empty((4, count, n_channels))
    for k in range(count):
        for c in range(n_channels):
            offset = table[k, c, 0] / areas[k]
            out[0, k, c] = table[k, c, 4] + offset
            out[1, k, c] = max(table[k, c, 1] / areas[k] - offset * offset, 0.0)
            out[2, k, c], out[3, k, c] = table[k, c, 2], table[k, c, 3]
    return out


@kernel
def compute_histograms(
    planes: Planes, thresholds: FloatArray, runs: Runs, count: int
) -> FloatArray:
    """Return the fraction of each region's pixels in each bin, (count, n_channels, n_bins).

    `thresholds` (n_channels, n_bins - 1) separate the bins; the outer bins are unbounded.
    """
    disable_unrolling()
    height, (row_starts, stops, ids) = planes.shape[1], runs
    n_channels, n_thresholds = thresholds.shape
    cumulative_counts = np.empty(
        (count, n_channels, n_thresholds + 1), np.int32
    )  # The last is the area.
    cumulative_counts.reshape(-1)[:] = 0
    for row in range(len(row_starts) - 1):
        z, y, stop = row // height, row % height, 0
        for run in range(row_starts[row], row_starts[row + 1] - 1):
            start, stop = stop, stops[np.uintp(run)]
            if ids[np.uintp(run)] < 0:
                continue
            k = np.uintp(ids[np.uintp(run)])
            for x in range(start, stop, LANES):
                in_run = get_lane_indices() < stop - x
                for c in range(n_channels):
                    values = where(in_run, load(planes, (z, y, c, x)), np.inf)
                    for i in range(n_thresholds):
                        cumulative_counts[k, c, i] += count_bits(
                            to_bitmask(values < thresholds[c, i])
                        )
                    cumulative_counts[k, c, n_thresholds] += min(stop - x, LANES)

    fractions = np.empty((count, n_channels, n_thresholds + 1))
    for k in range(count):
        for c in range(n_channels):
            for i in range(n_thresholds + 1):
                fractions[k, c, i] = (
                    cumulative_counts[k, c, i] - (cumulative_counts[k, c, i - 1] if i else 0)
                ) / cumulative_counts[k, c, n_thresholds]
    return fractions


@kernel
def are_ids_dense(ids: LabelArray, count: int) -> bool:
    """Whether the ids other than -1 are exactly 0..count-1. Other kernels require this."""
    disable_unrolling()
    seen = np.empty(count + 1, np.uint8)
    for k in range(count + 1):
        seen[k] = 0
    for k in ids:
        if not -1 <= k < count:
            return False
        seen[k] = 1
    n_seen = 0
    for k in range(count):
        n_seen += seen[k]
    return n_seen == count


@kernel
def sum_observed_values(
    values: FloatArray, missing: MaskArray, runs: Runs, sums: FloatArray
) -> None:
    """Update `sums` (6, count, bands) with the `values` (rows, width, bands) not `missing`.

    It holds the count, the sum and the squared sum of the differences to each region's first value,
    that value, the minimum and the maximum.
    """
    row_starts, stops, ids = runs
    for row in range(len(values)):
        start = 0
        for run in range(row_starts[row], row_starts[row + 1]):
            k = np.uintp(ids[run])
            for x in range(np.uintp(start), np.uintp(stops[run] if ids[run] >= 0 else 0)):
                for band in range(values.shape[2]):
                    value, is_observed = np.float64(values[row, x, band]), not missing[row, x, band]
                    origin = sums[3, k, band] if sums[0, k, band] else value
                    difference = value - origin if is_observed else 0.0
                    sums[0, k, band] += is_observed
                    sums[1, k, band] += difference
                    sums[2, k, band] += difference * difference
                    sums[3, k, band] = origin
                    low, high = sums[4, k, band], sums[5, k, band]
                    sums[4, k, band] = value if is_observed & (value < low) else low
                    sums[5, k, band] = value if is_observed & (value > high) else high
            start = stops[run]
