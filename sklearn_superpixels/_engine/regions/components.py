"""Connected components of a label map, and relabeling."""

import numpy as np

from ..._utils.arrays import LabelArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.lanes import COMPRESSIONS, PREFIX_COUNTS, permute
from ..jit.vector import LANES, count_bits, load, prefetch, store, to_bitmask, where
from ..layout import PaddedLabels

GRID_FLAG = 1 << 29  # Added to the labels in every other cell of a grid.


@inline
def _find_root(parents: LabelArray, node: int) -> int:
    while parents[np.uint32(node)] != node:
        parents[np.uint32(node)] = parents[np.uint32(parents[np.uint32(node)])]
        node = parents[np.uint32(node)]
    return node


@inline
def _number_trees(parents: LabelArray, count: int) -> int:
    """Replace each parent, which must not exceed its node, with the index of the node's tree."""
    n_trees = 0
    for node in range(count):
        parent = parents[node]
        parents[node] = n_trees
        parents[node] = parents[np.uint32(parent)]
        n_trees += parent == node
    return n_trees


@kernel
def join_nodes(earlier: LabelArray, later: LabelArray, n_links: int, groups: LabelArray) -> int:
    """Write the connected component of each node to `groups`, and return the number of components.

    Link i joins the nodes ``earlier[i] < later[i]``. Components are numbered by their first node.
    """
    # Most nodes have one link to an earlier node, and need no search for roots.
    for node in range(len(groups)):
        groups[node] = node
    for i in range(n_links):
        groups[np.uint32(later[i])] = earlier[i]
    n_trees = _number_trees(groups, len(groups))
    parents = np.empty(n_trees, np.int32)
    for tree in range(n_trees):
        parents[tree] = tree
    for i in range(n_links):
        a, b = groups[np.uint32(earlier[i])], groups[np.uint32(later[i])]
        if a != b:
            a, b = _find_root(parents, a), _find_root(parents, b)
            parents[np.uint32(a if a > b else b)] = b if a > b else a
    count = _number_trees(parents, n_trees)
    for node in range(len(groups)):
        groups[node] = parents[np.uint32(groups[node])]
    return count


@kernel
def link_runs(
    padded_labels: PaddedLabels, runs: PaddedLabels, earlier: LabelArray, later: LabelArray
) -> tuple[int, int]:
    """Write the index of each pixel's run to `runs`, and list the touching runs of equal label.

    Returns the number of runs and of links. No-data has the index of the preceding run, or -1.
    """
    disable_unrolling()
    depth, n_rows, pitch = padded_labels.shape
    n_runs = n_links = 0
    for z in range(depth):
        for row in range(1, n_rows - 1):
            for column in range(LANES, pitch - LANES, LANES):
                prefetch(padded_labels, (z, row + 2, column))
                prefetch(runs, (z, row + 2, column))
                own = load(padded_labels, (z, row, column))
                starts = to_bitmask((own != load(padded_labels, (z, row, column - 1))) & (own >= 0))
                store(runs, (z, row, column), load(PREFIX_COUNTS, (starts, 0)) + (n_runs - 1))
                n_runs += count_bits(starts)
            for axis in range(0 if z else 1, 2 if row > 1 else 1):
                other_z, other_row = z - 1 + axis, row - axis
                for column in range(LANES, pitch - LANES, LANES):
                    own = load(padded_labels, (z, row, column))
                    begins = own != load(padded_labels, (z, row, column - 1))
                    begins |= own != load(padded_labels, (other_z, other_row, column - 1))
                    touches = own == load(padded_labels, (other_z, other_row, column))
                    links = to_bitmask(touches & begins & (own >= 0))
                    order = load(COMPRESSIONS, (links, 0))
                    other_runs = load(runs, (other_z, other_row, column))
                    store(earlier, (n_links,), permute(other_runs, order))
                    store(later, (n_links,), permute(load(runs, (z, row, column)), order))
                    n_links += count_bits(links)
    return n_runs, n_links


@kernel
def replace_runs(padded_labels: PaddedLabels, groups: LabelArray, runs: PaddedLabels) -> None:
    """Replace the output of `link_runs` with ``groups[LANES + run]``, and no-data with -1."""
    disable_unrolling()
    depth, n_rows, pitch = runs.shape
    for z in range(depth):
        for row in range(1, n_rows - 1):
            store(runs, (z, row, 0), -1)
            store(runs, (z, row, pitch - LANES), -1)
            for column in range(LANES, pitch - LANES, LANES):
                prefetch(padded_labels, (z, row + 2, column))
                prefetch(runs, (z, row + 2, column))
                first = runs[z, row, np.uintp(column)]  # A vector spans at most LANES runs.
                offsets = load(runs, (z, row, column)) - first
                components = permute(load(groups, (LANES + first,)), offsets)
                valid = load(padded_labels, (z, row, column)) >= 0
                store(runs, (z, row, column), where(valid, components, -1))


@kernel
def relabel_rows(
    start: int,
    stop: int,
    source: LabelArray,
    origin: tuple[int, int],
    label_mapping: LabelArray,
    out: LabelArray,
) -> None:
    """Set ``out[z, y, x] = label_mapping[1 + source[z, origin[0] + y, origin[1] + x]]``."""
    for z in range(len(out)):
        for y in range(start, stop):
            labels, row = source[z, origin[0] + y, origin[1] :], out[z, y]
            for x in range(len(row)):
                row[x] = label_mapping[np.uint32(labels[x] + 1)]


@kernel
def offset_labels(labels: LabelArray, offset: np.int32) -> None:
    """Add `offset` to the flat `labels` in place, except to -1."""
    for i in range(len(labels)):
        labels[i] += offset if labels[i] >= 0 else np.int32(0)


@kernel
def split_along_grid(padded_labels: PaddedLabels, top: int, side: int) -> None:
    """Split the labels of the strip at row `top` along a checkerboard of cells of `side`."""
    disable_unrolling()
    depth, n_rows, pitch = padded_labels.shape
    for z in range(depth):
        for row in range(1, n_rows - 1):
            for column in range(LANES, pitch):
                label = padded_labels[z, row, column]
                if label >= 0:
                    parity = z // side + (top + row - 1) // side + (column - LANES) // side
                    padded_labels[z, row, column] = label | (parity & 1) * GRID_FLAG
