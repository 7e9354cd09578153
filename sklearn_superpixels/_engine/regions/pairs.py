"""Features of pairs of adjacent regions, for a learned merge cost."""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray
from ..jit import disable_unrolling, inline, kernel
from ..layout import Edges, Planes, RegionTable, Runs

Position = tuple[int, int, int]


@inline
def _add_contrast(
    planes: Planes,
    n_luminance_channels: int,
    p: Position,
    q: Position,
    size: float,
    sums: FloatArray,
    edge: int,
) -> None:
    luminance = color = np.float32(0)
    for c in range(planes.shape[2]):
        difference = planes[p[0], p[1], c, p[2]] - planes[q[0], q[1], c, q[2]]
        luminance += difference if c < n_luminance_channels else np.float32(0)
        color += (
            difference * difference
            if c >= n_luminance_channels or n_luminance_channels > 1
            else np.float32(0)
        )
    if luminance == luminance:
        sums[edge, 0] += abs(luminance) * size / n_luminance_channels
        sums[edge, 1] += np.sqrt(color / np.float32(n_luminance_channels)) * size


@kernel
def sum_border_contrast(
    planes: Planes,
    n_luminance_channels: int,
    gap: int,
    width: int,
    runs: Runs,
    contacts: Edges,
    sizes: FloatArray,
    edge_indices: IndexArray,
    sums: FloatArray,
) -> None:
    """Sum the differences in luminance and in the other channels along each border.

    They are taken between the pixels `gap` beyond those that touch, within a slice. `edge_indices`
    gives each of the `contacts` its row of `sums`, or -1.
    """
    disable_unrolling()
    height, (row_starts, stops, _) = planes.shape[1], runs
    rows, starts = np.empty(len(stops), np.int32), np.empty(len(stops), np.int32)
    for row in range(len(row_starts) - 1):
        for run in range(row_starts[row], row_starts[row + 1]):
            rows[run], starts[run] = row, stops[run - 1] if run > row_starts[row] else 0
    for contact in range(len(contacts)):
        if edge_indices[contact] < 0:
            continue
        edge, i, j = np.uintp(edge_indices[contact]), contacts[contact, 0], contacts[contact, 1]
        zi, yi = divmod(np.uint32(rows[i]), np.uint32(height))
        zj, yj = divmod(np.uint32(rows[j]), np.uint32(height))
        if rows[i] == rows[j]:
            left, right = max(stops[i] - 1 - gap, 0), min(stops[i] + gap, width - 1)
            p, q = (zi, yi, np.uint32(left)), (zj, yj, np.uint32(right))
            _add_contrast(planes, n_luminance_channels, p, q, sizes[contact], sums, edge)
            continue
        if zi == zj:
            yi, yj = (
                np.uint32(max(rows[i] - zi * height - gap, 0)),
                np.uint32(min(yj + gap, height - 1)),
            )
        start, stop = max(starts[i], starts[j]), min(stops[i], stops[j])
        for x in range(start, stop):
            p, q = (zi, yi, np.uint32(x)), (zj, yj, np.uint32(x))
            _add_contrast(
                planes, n_luminance_channels, p, q, sizes[contact] / (stop - start), sums, edge
            )


@kernel
def make_pair_rows(
    regions: RegionTable,
    small: IndexArray,
    large: IndexArray,
    borders: FloatArray,
    extra_columns: FloatArray,
) -> FloatArray:
    """Return a row per pair: both regions, their difference, their border, `extra_columns`.

    `borders` holds each border's size, then sums along it. Square roots equalize the scales.
    """
    n_columns, n_sums = regions.shape[1], borders.shape[1] - 1
    rows = np.empty((len(small), 3 * n_columns + n_sums + len(extra_columns)), np.float32)
    for i in range(len(small)):
        a, b, row = np.uintp(small[i]), np.uintp(large[i]), rows[i]
        for c in range(n_columns):
            row[c], row[np.uintp(n_columns + c)] = regions[a, c], regions[b, c]
            row[np.uintp(2 * n_columns + c)] = np.sqrt(abs(regions[a, c] - regions[b, c]))
        for c in range(n_sums):
            row[np.uintp(3 * n_columns + c)] = np.sqrt(borders[i, np.uintp(c + 1)] / borders[i, 0])
        for c in range(len(extra_columns)):
            row[np.uintp(3 * n_columns + n_sums + c)] = extra_columns[c, i]
    return rows
