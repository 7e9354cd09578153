"""Region adjacency graphs: `pairs` (n_edges, 2) and the `sizes` of their borders."""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, kernel
from ..layout import Edges


@kernel
def contract_graph(
    pairs: Edges, sizes: FloatArray, label_mapping: LabelArray
) -> tuple[Edges, FloatArray, IndexArray]:
    """Map both ends of each edge, drop loops and no-data, and sum parallel edges.

    Also returns the new index of each old edge, or -1.
    """
    disable_unrolling()
    # Arithmetic replaces unpredictable branches. An empty slot matches any key.
    kept = np.empty(len(pairs) + 1, np.uint32)
    edge_indices = np.empty(len(pairs), np.int32)
    n_kept = highest = 0
    for edge in range(len(pairs)):
        a, b = label_mapping[pairs[edge, 0]], label_mapping[pairs[edge, 1]]
        kept[np.uintp(n_kept)], edge_indices[edge] = edge, -1
        n_kept += (a != b) & (min(a, b) >= 0)
        highest = max(highest, max(a, b))

    n_bits = 4
    while 1 << n_bits < 2 * n_kept:
        n_bits += 1
    table = np.empty(1 << n_bits, np.uint32)  # Open addressing; holds new edges, or 0.
    for slot in range(len(table)):
        table[slot] = 0
    keys, new_sizes = np.empty(n_kept + 1, np.int64), np.empty(n_kept + 1)
    count, last, slot_scale = 1, np.uint64(len(table) - 1), (len(table) << 8) // (highest + 1)
    for i in range(n_kept):
        edge = kept[i]
        a, b = label_mapping[pairs[edge, 0]], label_mapping[pairs[edge, 1]]
        key = keys[0] = keys[np.uintp(count)] = np.int64(min(a, b)) << 32 | max(a, b)
        # Labels are in raster order, so a slot proportional to the label has cache locality.
        hashed = np.uint64(key * 0x1E3779B97F4A7C15)
        slot = (np.uint64(max(a, b) * slot_scale >> 8) + (hashed >> np.uint64(56))) & last
        while keys[table[slot]] != key:
            slot = (slot + (hashed >> np.uint64(24) | np.uint64(1))) & last
        is_new = table[slot] == 0
        edge_index = table[slot] = np.uint32(table[slot] + count * is_new)
        new_sizes[np.uintp(count)] = 0.0
        new_sizes[edge_index] += sizes[edge]
        edge_indices[edge] = edge_index - 1
        count += is_new
    new_pairs = np.empty((count, 2), np.uint32)
    for edge_index in range(count):
        new_pairs[edge_index, 0], new_pairs[edge_index, 1] = (
            keys[edge_index] >> 32,
            keys[edge_index],
        )
    return new_pairs[1:count], new_sizes[1:count], edge_indices


@kernel
def add_rows(rows: FloatArray, edge_indices: IndexArray, count: int) -> FloatArray:
    """Add each row to row ``edge_indices[i]`` of a new table, unless that is -1."""
    sums = np.zeros((count, rows.shape[1]), np.float32)
    for i in range(len(rows)):
        for c in range(rows.shape[1] if edge_indices[i] >= 0 else 0):
            sums[np.uintp(edge_indices[i]), c] += rows[i, c]
    return sums


@kernel
def compress_graph(
    pairs: Edges, sizes: FloatArray, count: int
) -> tuple[FloatArray, IndexArray, IndexArray]:
    """Return the CSR data, sorted indices and row starts of a graph's symmetric matrix."""
    disable_unrolling()
    starts, ends = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
    for k in range(count + 1):
        starts[k] = 0
    for edge in range(len(pairs)):
        for side in range(2):
            starts[pairs[edge, side] + 1] += 1
    for k in range(count):
        ends[k], starts[k + 1] = starts[k], starts[k] + starts[k + 1]
    unsorted_edges, indices = np.empty(2 * len(pairs), np.int32), np.empty(2 * len(pairs), np.int32)
    for edge in range(len(pairs)):
        for side in range(2):
            unsorted_edges[ends[pairs[edge, side]]] = edge
            ends[pairs[edge, side]] += 1
    data = np.empty(2 * len(pairs))
    for k in range(count):
        ends[k] = starts[k]
    for k in range(count):  # Transposing the unordered rows puts them in order.
        for i in range(starts[k], starts[k + 1]):
            other = (
                np.int64(pairs[unsorted_edges[i], 0]) + np.int64(pairs[unsorted_edges[i], 1]) - k
            )
            indices[ends[other]], data[ends[other]] = k, sizes[unsorted_edges[i]]
            ends[other] += 1
    return data, indices, starts
