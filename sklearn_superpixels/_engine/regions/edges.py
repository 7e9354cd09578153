"""The edges of a region adjacency graph: measuring them, and contracting them after merges.

Parallel edges are summed in a hash table whose slots follow the higher region index. Regions are
numbered in raster order, so the table is accessed almost sequentially.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import CountArray, FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, inline, kernel, stage
from ..jit.lanes import COMPRESSIONS, permute
from ..jit.vector import (
    LANES,
    Vector,
    count_bits,
    is_number,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    to_bitmask,
    where,
)
from ..layout import FIRST_CHANNEL, Metric, PaddedLabels, Planes, Triple

CHUNK = 1000  # Edges per chunk, a multiple of LANES.
SIZE, CONTRAST = range(2)
OUTER_WEIGHT = 0.75  # Of the step between the pixels behind the two that touch.
MAX_STEP_RATIO = 5.0  # Bounds contrast by the inner step, since the outer may span another border.
_BUCKET_SLOTS = 8  # The slots where the edges to one higher region start their search.
_GAINS = np.array([0, 1], np.float32)


class EdgeList(NamedTuple):
    """Edges in partly filled chunks, so that threads can write them without coordination."""

    pairs: LabelArray  # (n_chunks, 2, CHUNK): the two regions of each edge.
    borders: FloatArray  # (n_chunks, 2, CHUNK): the SIZE of its border, and the CONTRAST summed.
    counts: CountArray  # (n_chunks,): the edges in use.


@stage
def allocate_edges(n_chunks: int) -> EdgeList:
    return EdgeList(
        np.empty((n_chunks, 2, CHUNK), np.int32),
        np.empty((n_chunks, 2, CHUNK), np.float32),
        np.empty(n_chunks, np.int32),
    )


class _HashTable(NamedTuple):
    keys: IndexArray  # uint64: the higher region and the lower one, or 0 in an empty slot.
    sums: FloatArray  # The SIZE and CONTRAST of each slot.
    used_slots: IndexArray  # In the order of insertion.


@stage
def _make_table(n_regions: int, capacity: int) -> _HashTable:
    n_slots = max(n_regions * _BUCKET_SLOTS, (capacity + capacity // 2) // 8 * 8 + 8)
    return _HashTable(
        np.zeros(n_slots, np.uint64),
        np.zeros(2 * n_slots, np.float32),
        np.empty(capacity + 1, np.int32),
    )


@inline
def _make_key(low: int, high: int) -> np.uint64:
    return np.uint64(np.int64(high) << 32 | np.uint32(low))


@inline
def _add_to_bucket(
    table: _HashTable, n_edges: int, bucket: int, low: int, high: int, size: float, contrast: float
) -> tuple[int, bool]:
    """Add a border to a table of `n_edges`, unless another edge has its slot in `bucket`.

    Returns the new count, and whether it was left for `_add_edge`. A branch on that is
    often mispredicted, unless borders repeat as pixel faces do.
    """
    (keys, sums, used_slots), key = table, _make_key(low, high)
    slot = np.uint64(bucket * _BUCKET_SLOTS + (low & _BUCKET_SLOTS - 1))
    stored = keys[slot]
    owner = stored if stored else key
    keys[slot], used_slots[np.uintp(n_edges)], gain = owner, slot, _GAINS[np.uintp(owner == key)]
    sums[np.uint64(2) * slot] += size * gain
    sums[np.uint64(2) * slot + np.uint64(1)] += contrast * gain
    return n_edges + (stored == 0), owner != key


@inline
def _add_edge(
    table: _HashTable, n_edges: int, bucket: int, low: int, high: int, size: float, contrast: float
) -> int:
    """Add a border to a table of `n_edges`, searching from `bucket`. Returns the new count."""
    (keys, sums, used_slots), key = table, _make_key(low, high)
    slot = np.uint64(bucket * _BUCKET_SLOTS + (low & _BUCKET_SLOTS - 1))
    stored, step = keys[slot], np.uint64(4)
    while min(stored, stored ^ key):  # The slot is neither empty nor this edge's.
        if step == np.uint64(
            4
        ):  # The second slot is in the same cache line; later ones are random.
            slot, step = slot ^ step, key | np.uint64(1)
        else:
            step = step * np.uint64(0x5851F42D4C957F2D) + np.uint64(2)
            slot = (step >> np.uint64(32)) * np.uint64(len(keys)) >> np.uint64(32)
        stored = keys[slot]
    keys[slot], used_slots[np.uintp(n_edges)] = key, slot
    sums[np.uint64(2) * slot] += size
    sums[np.uint64(2) * slot + np.uint64(1)] += contrast
    return n_edges + (stored == 0)


@inline
def _write_edges(table: _HashTable, n_edges: int, out: EdgeList, start: int, stop: int) -> None:
    """Write the table's edges to a range of chunks."""
    (keys, sums, used_slots), (pairs, borders, counts) = table, out
    for chunk in range(np.uintp(start), np.uintp(stop)):
        first = (np.int64(chunk) - start) * CHUNK
        counts[chunk] = min(max(n_edges - first, 0), CHUNK)
        for i in range(counts[chunk]):
            slot = np.uint64(np.uint32(used_slots[np.uintp(first + i)]))
            key, size = keys[slot], sums[np.uint64(2) * slot]
            contrast = sums[np.uint64(2) * slot + np.uint64(1)]
            pairs[chunk, 0, i], pairs[chunk, 1, i] = key, key >> np.uint64(32)
            borders[chunk, SIZE, i], borders[chunk, CONTRAST, i] = size, contrast


@kernel
def compute_luminance(
    planes: Planes, z: int, y: int, metric: Metric, n_channels: int, out: FloatArray, row: int
) -> None:
    """Write a row's luminance, in units of `metric`, to ``out[row]``, padded like labels."""
    disable_unrolling()
    store(out, (row, 0), np.nan)
    for c in range(n_channels):
        gain = np.sqrt(metric[FIRST_CHANNEL + c] / np.float32(n_channels))
        for x in range(0, planes.shape[3], LANES):
            total = load(out, (row, LANES + x)) if c else splat(0.0)
            store(out, (row, LANES + x), total + load(planes, (z, y, c, x)) * gain)


@inline
def _compute_contrast(inner: Vector, outer: Vector) -> Vector:
    """Return the contrast of pixel faces from the luminance steps across and around them."""
    step = inner + where(is_number(outer), outer, inner) * OUTER_WEIGHT
    return minimum(maximum(step, 0.0 - step), maximum(inner, 0.0 - inner) * MAX_STEP_RATIO)


@kernel
def measure_borders(
    padded_labels: PaddedLabels,
    count: int,
    planes: Planes,
    metric: Metric,
    n_luminance_channels: int,
    face_sizes: Triple,
    edges: EdgeList,
) -> bool:
    """Write the edges among `count` regions, or return False if they may not fit."""
    disable_unrolling()
    depth, n_rows, pitch = padded_labels.shape
    capacity, n_edges = len(edges.counts) * CHUNK, 0
    table = _make_table(count, capacity)
    lows, highs = np.empty(pitch, np.int32), np.empty(pitch, np.int32)
    contrasts, columns = np.empty(pitch, np.float32), np.empty(pitch // LANES, np.int32)
    # A ring buffer of the rows from two before to one after a face, along either axis.
    height, ring_mask, n_loaded = n_rows - 2, 3, 0
    lookahead = height if depth > 1 else 1
    while ring_mask < 3 * lookahead:
        ring_mask += ring_mask + 1
    luminance = np.empty((ring_mask + 1, pitch), np.float32)
    for z in range(depth):
        for row in range(1, n_rows - 1):
            while n_loaded < min(z * height + row + lookahead, depth * height):
                compute_luminance(
                    planes, n_loaded // height, n_loaded % height, metric, n_luminance_channels,
                    luminance, n_loaded & ring_mask,
                )  # fmt: skip
                n_loaded += 1
            for axis in range(3):
                dz, dy, dx = int(axis == 0), int(axis == 1), int(axis == 2)
                if z < dz or row <= dy:
                    continue
                row0 = max(z - 2 * dz, 0) * height + max(row - 2 * dy, 1) - 1 & ring_mask
                row1 = (z - dz) * height + row - dy - 1 & ring_mask
                row2 = z * height + row - 1 & ring_mask
                row3 = min(z + dz, depth - 1) * height + min(row + dy, height) - 1 & ring_mask
                n_faces = n_vectors = 0
                for column in range(LANES, pitch - LANES, LANES):
                    b = load(padded_labels, (z - dz, row - dy, column - dx))
                    prefetch(padded_labels, (z, row + 2, column))
                    prefetch(planes, (z, row + 2, 0, column - LANES))
                    columns[np.uintp(n_vectors)] = column
                    n_vectors += to_bitmask(load(padded_labels, (z, row, column)) != b) != 0
                for i in range(n_vectors):
                    column = columns[i]
                    a = load(padded_labels, (z, row, column))
                    b = load(padded_labels, (z - dz, row - dy, column - dx))
                    inner = load(luminance, (row2, column))
                    inner -= load(luminance, (row1, column - dx))
                    outer = load(luminance, (row3, column + dx))
                    outer -= load(luminance, (row0, column - 2 * dx))
                    faces = to_bitmask((a != b) & (minimum(a, b) >= 0))
                    order = load(COMPRESSIONS, (faces, 0))
                    store(lows, (n_faces,), permute(minimum(a, b), order))
                    store(highs, (n_faces,), permute(maximum(a, b), order))
                    store(contrasts, (n_faces,), permute(_compute_contrast(inner, outer), order))
                    n_faces += count_bits(faces)
                if n_edges + n_faces > capacity:
                    return False
                size = np.float32(face_sizes[axis])
                for i in range(n_faces):
                    high, contrast = highs[i], size * contrasts[i]
                    n_edges = _add_edge(table, n_edges, high, lows[i], high, size, contrast)
    _write_edges(table, n_edges, edges, 0, len(edges.counts))
    return True


class StripBoundary(NamedTuple):
    """The first two and the last two rows of a strip, each (depth, 4, LANES + pitch)."""

    components: LabelArray
    labels: LabelArray
    luminance: FloatArray  # With the first two axes as one.


@kernel
def copy_boundary(
    planes: Planes,
    components: PaddedLabels,
    padded_labels: PaddedLabels,
    metric: Metric,
    n_luminance_channels: int,
) -> StripBoundary:
    """Return the rows of a strip that `measure_seam` reads."""
    disable_unrolling()
    depth, n_rows, pitch = components.shape
    own, labels = np.empty((depth, 4, pitch), np.int32), np.empty((depth, 4, pitch), np.int32)
    luminance = np.empty((4 * depth, pitch), np.float32)
    for z in range(depth):
        for i in range(4):
            y = min(max(i if i < 2 else n_rows - 6 + i, 0), n_rows - 3)
            compute_luminance(planes, z, y, metric, n_luminance_channels, luminance, 4 * z + i)
            for column in range(0, pitch, LANES):
                store(own, (z, i, column), load(components, (z, y + 1, column)))
                store(labels, (z, i, column), load(padded_labels, (z, y + 1, column)))
    return StripBoundary(own, labels, luminance)


@kernel
def measure_seam(
    above: StripBoundary,
    below: StripBoundary,
    offsets: tuple[int, int],
    face_size: float,
    edges: EdgeList,
    links: LabelArray,
) -> int:
    """Connect two strips, whose components are numbered from `offsets`.

    Each pixel face between different labels becomes one of `edges`, in half-filled chunks. Pairs of
    components with one label are written to `links` (2, capacity); their number is returned.
    """
    disable_unrolling()
    (depth, _, pitch), (pairs, borders, counts) = above.labels.shape, edges
    chunk = n_links = 0
    for z in range(depth):
        for column in range(LANES, pitch - LANES, LANES):
            a, b = load(above.components, (z, 3, column)), load(below.components, (z, 0, column))
            touches = minimum(a, b) >= 0
            is_same = load(above.labels, (z, 3, column)) == load(below.labels, (z, 0, column))
            begins = a != load(above.components, (z, 3, column - 1))
            begins |= b != load(below.components, (z, 0, column - 1))
            order = load(COMPRESSIONS, (to_bitmask(touches & is_same & begins), 0))
            store(links, (0, n_links), permute(a + offsets[0], order))
            store(links, (1, n_links), permute(b + offsets[1], order))
            n_links += count_bits(to_bitmask(touches & is_same & begins))

            inner = load(below.luminance, (4 * z, column))
            inner -= load(above.luminance, (4 * z + 3, column))
            outer = load(below.luminance, (4 * z + 1, column))
            outer -= load(above.luminance, (4 * z + 2, column))
            chunk += counts[chunk] >= CHUNK // 2
            order, i = load(COMPRESSIONS, (to_bitmask(touches & ~is_same), 0)), counts[chunk]
            store(pairs, (chunk, 0, i), permute(a + offsets[0], order))
            store(pairs, (chunk, 1, i), permute(b + offsets[1], order))
            store(borders, (chunk, SIZE, i), face_size)
            contrasts = _compute_contrast(inner, outer) * face_size
            store(borders, (chunk, CONTRAST, i), permute(contrasts, order))
            counts[chunk] += count_bits(to_bitmask(touches & ~is_same))
    return n_links


@kernel
def relabel_edges(
    start: int, stop: int, label_mapping: LabelArray, edges: EdgeList, spans: LabelArray
) -> None:
    """Apply `label_mapping` to some chunks in place, lower region first, and drop the loops.

    `spans` gets the minimum of the higher regions of each chunk, then their maximum.
    """
    disable_unrolling()
    pairs, borders, counts = edges
    for chunk in range(np.uintp(start), np.uintp(stop)):
        count, first, last = np.uintp(0), np.int32(len(label_mapping)), np.int32(-1)
        for i in range(counts[chunk]):
            a = label_mapping[np.uint32(pairs[chunk, 0, i])]
            b = label_mapping[np.uint32(pairs[chunk, 1, i])]
            high = max(a, b)
            pairs[chunk, 0, count], pairs[chunk, 1, count] = min(a, b), high
            borders[chunk, SIZE, count] = borders[chunk, SIZE, i]
            borders[chunk, CONTRAST, count] = borders[chunk, CONTRAST, i]
            count, first, last = count + np.uintp(a != b), min(first, high), max(last, high)
        counts[chunk], spans[np.uintp(2) * chunk] = count, first
        spans[np.uintp(2) * chunk + np.uintp(1)] = last


@kernel
def reserve_chunks(counts: CountArray, spans: LabelArray, block_size: int, out: LabelArray) -> None:
    """Write the first chunk for each block of `block_size` regions to `out`, then the total."""
    disable_unrolling()
    for block in range(len(out)):
        out[block] = 0
    for chunk in range(len(counts)):
        for block in range(spans[2 * chunk] // block_size, spans[2 * chunk + 1] // block_size + 1):
            out[block + 1] += counts[chunk]
    for block in range(1, len(out)):
        out[block] = out[block - 1] + out[block] // CHUNK + 1


@kernel
def sum_parallel_edges(
    start: int,
    stop: int,
    block_size: int,
    edges: EdgeList,
    spans: LabelArray,
    first_chunks: LabelArray,
    out: EdgeList,
) -> None:
    """Write the distinct edges whose higher region lies in some blocks to their chunks of `out`."""
    disable_unrolling()
    (pairs, borders, counts), deferred = edges, np.empty(CHUNK, np.int32)
    for block in range(start, stop):
        first, capacity, n_edges = block * block_size, 0, 0
        for chunk in range(len(counts)):
            capacity += counts[chunk] * (
                spans[2 * chunk] < first + block_size and spans[2 * chunk + 1] >= first
            )
        table = _make_table(block_size, capacity)
        for chunk in range(len(counts)):
            if spans[2 * chunk] < first + block_size and spans[2 * chunk + 1] >= first:
                n_deferred = 0
                for i in range(counts[chunk]):
                    low, high = pairs[chunk, 0, i], pairs[chunk, 1, i]
                    if np.uint64(high - first) < np.uint64(block_size):
                        size, contrast = borders[chunk, SIZE, i], borders[chunk, CONTRAST, i]
                        n_edges, is_deferred = _add_to_bucket(
                            table, n_edges, high - first, low, high, size, contrast
                        )
                        deferred[np.uintp(n_deferred)] = i
                        n_deferred += is_deferred
                for j in range(n_deferred):
                    i = np.uint32(deferred[j])
                    low, high = pairs[chunk, 0, i], pairs[chunk, 1, i]
                    size, contrast = borders[chunk, SIZE, i], borders[chunk, CONTRAST, i]
                    n_edges = _add_edge(table, n_edges, high - first, low, high, size, contrast)
        _write_edges(table, n_edges, out, first_chunks[block], first_chunks[block + 1])
