"""Run-length encoded label maps (see `Runs`): components, contacts and sums over regions."""

import numpy as np

from ..._utils.arrays import FloatArray, ImageArray, IndexArray, LabelArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.vector import (
    LANES,
    count_bits,
    count_trailing_zeros,
    get_lane_indices,
    load,
    reduce_sum,
    store,
    to_bitmask,
    where,
)
from ..layout import Edges, PaddedLabels, Planes, Triple, get_interior


@inline
def _find_run_ends(labels: LabelArray, z: int, y: int, x: int) -> int:
    return to_bitmask(load(labels, (z, y, x)) != load(labels, (z, y, x + 1)))


@kernel
def find_runs(padded_labels: PaddedLabels) -> tuple[IndexArray, IndexArray, LabelArray]:
    """Return the fields of `Runs`. The last run of every row is no-data."""
    disable_unrolling()
    labels = get_interior(padded_labels)
    depth, height, pitch = labels.shape
    count = depth * height
    for z in range(depth):
        for y in range(height):
            for x in range(0, pitch - LANES, LANES):
                count += count_bits(_find_run_ends(labels, z, y, x))

    row_starts = np.empty(depth * height + 1, np.int64)
    stops, ids = np.empty(count, np.int32), np.empty(count, np.int32)
    run = row_starts[0] = 0
    for z in range(depth):
        for y in range(height):
            for block in range(0, pitch - LANES, 4 * LANES):
                ends = 0  # Four vectors to a word: the loop over bits mispredicts once a word.
                for x in range(block, min(block + 4 * LANES, pitch - LANES), LANES):
                    ends |= _find_run_ends(labels, z, y, x) << (x - block)
                while ends:
                    x = block + count_trailing_zeros(ends)
                    stops[np.uintp(run)], ids[np.uintp(run)] = x + 1, labels[z, y, np.uintp(x)]
                    run += 1
                    ends &= ends - 1
            stops[run], ids[run] = pitch - LANES + 1, -1
            run += 1
            row_starts[z * height + y + 1] = run
    return row_starts, stops, ids


@kernel
def find_contacts(
    row_starts: IndexArray, stops: IndexArray, height: int, face_sizes: Triple
) -> tuple[Edges, FloatArray]:
    """List the pairs of runs that touch, with the size of the contact.

    `face_sizes` is the size of a pixel's side across each axis.
    """
    disable_unrolling()
    n_rows = len(row_starts) - 1
    capacity = len(stops) * (3 if n_rows == height else 5)
    pairs, sizes = np.empty((capacity, 2), np.uint32), np.empty(capacity)
    one = np.uintp(1)
    count = np.uintp(0)
    for row in range(n_rows):
        for run in range(row_starts[row], row_starts[row + 1] - 2):
            pairs[count, 0], pairs[count, 1], sizes[count] = run, run + 1, face_sizes[2]
            count += one
        for axis in range(2):
            other = row - height if axis == 0 else row - 1
            if other < 0 or (axis == 1 and row % height == 0):
                continue
            face = face_sizes[0] if axis == 0 else face_sizes[1]
            i, j, x = np.uintp(row_starts[other]), np.uintp(row_starts[row]), 0
            end = stops[row_starts[row + 1] - 1]
            while x < end:
                stop_i, stop_j = stops[i], stops[j]
                stop = min(stop_i, stop_j)
                pairs[count, 0], pairs[count, 1], sizes[count] = i, j, (stop - x) * face
                count += one
                i, j, x = i + np.uintp(stop_i <= stop_j), j + np.uintp(stop_j <= stop_i), stop
    return pairs[:count], sizes[:count]


@inline
def sum_run(planes: Planes, z: int, y: int, c: int, start: int, stop: int) -> float:
    tail = start + (stop - start - 1) // LANES * LANES
    values = where(get_lane_indices() < stop - tail, load(planes, (z, y, c, tail)), 0.0)
    while start < tail:
        values += load(planes, (z, y, c, start))
        start += LANES
    return reduce_sum(values)


@kernel
def overlay_runs(
    labels: LabelArray,
    lengths: IndexArray,
    values: ImageArray,
    size: tuple[int, int],
    origin: tuple[int, int, int],
    out: ImageArray,
) -> None:
    """Write to `out` the `values` of the flat runs whose label is not -1.

    They cover a window whose slices have `size`, and which starts at `origin`, even outside `out`.
    """
    disable_unrolling()
    (height, width), stop = size, 0
    for run in range(len(labels)):
        start, stop = stop, stop + lengths[run]
        while labels[run] >= 0 and start < stop:
            row, x = divmod(start, width)
            count, z, y = (
                min(stop - start, width - x),
                row // height + origin[0],
                row % height + origin[1],
            )
            if 0 <= z < len(out) and 0 <= y < out.shape[1]:
                for i in range(max(x + origin[2], 0), min(x + origin[2] + count, out.shape[2])):
                    out[z, y, np.uintp(i)] = values[run]
            start += count


@kernel
def paint_runs(
    start: int,
    stop: int,
    row_starts: IndexArray,
    stops: IndexArray,
    ids: LabelArray,
    label_mapping: LabelArray,
    padded_labels: PaddedLabels,
) -> None:
    """Decode runs into `padded_labels`, as ``label_mapping[id]``."""
    disable_unrolling()
    labels = get_interior(padded_labels)
    depth, height, pitch = labels.shape
    for z in range(depth):
        for y in range(start, stop):
            row, x = z * height + y, 0
            for run in range(row_starts[row], row_starts[row + 1]):
                label = label_mapping[ids[run]] if ids[run] >= 0 else -1
                while True:  # The next run overwrites the excess.
                    store(labels, (z, y, x), label)
                    x += LANES
                    if x >= stops[run]:
                        break
                x = stops[run]
            store(labels, (z, y, pitch - LANES), -1)
