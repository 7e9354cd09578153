"""Carrying the regions of one video frame over to the next."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, kernel
from ..jit.vector import LANES, load, to_bitmask
from ..layout import Edges
from .edges import EdgeList
from .graphs import contract_graph

_ABSORBED = -2


class Hysteresis(NamedTuple):
    """Merging different `groups` costs `factor` times as much; with the group -1, its root."""

    groups: LabelArray  # Of each region. Merging overwrites them.
    factor: float


@kernel
def apply_hysteresis(hysteresis: Hysteresis, edges: EdgeList, costs: FloatArray) -> None:
    disable_unrolling()
    (groups, factor), (pairs, _, counts) = hysteresis, edges
    factors = np.empty(3, np.float32)
    factors[0], factors[1], factors[2] = 1, factor, np.sqrt(factor)
    for chunk in range(len(counts)):
        for i in range(counts[chunk]):
            a, b = groups[np.uint32(pairs[chunk, 0, i])], groups[np.uint32(pairs[chunk, 1, i])]
            costs[chunk, 0, i] *= factors[np.uintp(int(a != b) << int(min(a, b) < 0))]


@kernel
def drop_absorbed(merges: LabelArray, n_merges: int, count: int, groups: LabelArray) -> None:
    """Remove from the first `count` of `groups` the regions that `merges` absorb."""
    disable_unrolling()
    for i in range(n_merges):
        groups[merges[2 * i]] = _ABSORBED
    n_kept = 0
    for k in range(count):
        groups[np.uintp(n_kept)] = group = groups[k]
        n_kept += group != _ABSORBED


@kernel
def _paint_moved_regions(
    labels: LabelArray, shifts: IndexArray, layers: LabelArray, n_layers: int, out: LabelArray
) -> None:
    depth, height, width = labels.shape
    for layer in range(n_layers):
        for row in range(depth * height):
            source, stop = labels[row // height, row % height], 0
            while stop < width:
                start, k = stop, source[np.uintp(stop)]
                while stop + LANES <= width and not to_bitmask(load(source, (stop,)) != k):
                    stop += LANES
                while stop < width and source[np.uintp(stop)] == k:
                    stop += 1
                if k >= 0 and layers[k] == layer:
                    z, y = row // height + shifts[k, 0], row % height + shifts[k, 1]
                    if 0 <= z < depth and 0 <= y < height:
                        for x in range(
                            max(start + shifts[k, 2], 0), min(stop + shifts[k, 2], width)
                        ):
                            out[z, y, np.uintp(x)] = k


def move_regions(labels: LabelArray, global_shift: IndexArray, shifts: IndexArray) -> LabelArray:
    """Translate each region by its row of `shifts`. Uncovered pixels get -1.

    Regions that do not follow `global_shift` cover those that do.
    """
    layers, volume = (shifts != global_shift).any(axis=1), (1, *labels.shape)[-3:]
    offsets, out = np.zeros((len(shifts), 3), np.int64), np.full(volume, -1, np.int32)
    offsets[:, -labels.ndim :] = shifts
    source = np.require(labels, np.int32, ["C", "W"]).reshape(volume)
    _paint_moved_regions(source, offsets, layers.astype(np.int32), 1 + int(layers.any()), out)
    return out.reshape(labels.shape)


@kernel
def compute_log_residual(
    means: FloatArray, variances: FloatArray, areas: FloatArray, groups: LabelArray, floor: float
) -> float:
    """Return the log of the regions' squared deviation from their group, averaged by `areas`."""
    disable_unrolling()
    (count, n_channels), n_groups = means.shape, 0
    for k in range(count):
        n_groups = max(n_groups, groups[k] + 1)
    sums = np.zeros((n_groups, n_channels + 1))
    for k in range(count):
        for c in range(n_channels + 1 if groups[k] >= 0 else 0):
            sums[groups[k], c] += areas[k] * (means[k, c] if c < n_channels else 1.0)
    total = total_area = 0.0
    for k in range(count):
        if groups[k] >= 0 and areas[k] > 0:
            residual = floor
            for c in range(n_channels):
                deviation = means[k, c] - sums[groups[k], c] / sums[groups[k], n_channels]
                residual += variances[k, c] + deviation * deviation
            total, total_area = total + areas[k] * np.log(residual), total_area + areas[k]
    return total / max(total_area, 1.0)


@kernel
def _match_greedily(pairs: Edges, count: int) -> LabelArray:
    """Return a permutation of `count` ids that follows each pair whose ends are still free.

    A pair holds an index into the result, and `count` plus an id.
    """
    disable_unrolling()
    ids, is_used = np.empty(count, np.int32), np.zeros(count, np.int32)
    for k in range(count):
        ids[k] = -1
    for i in range(len(pairs)):
        index, candidate = pairs[i, 0], np.int64(pairs[i, 1]) - count
        if candidate < count and ids[index] < 0 and not is_used[candidate]:
            ids[index], is_used[candidate] = candidate, 1
    candidate = 0
    for k in range(count):
        if ids[k] < 0:
            while is_used[candidate]:
                candidate += 1
            ids[k], is_used[candidate] = candidate, 1
    return ids


def match_ids(
    groups: LabelArray, previous_ids: LabelArray, areas: FloatArray, count: int
) -> LabelArray:
    """Return an id for each of `count` groups of regions: the previous id of largest overlap."""
    ends = np.column_stack([groups, np.where(previous_ids < 0, -1, previous_ids + count)])
    pairs = np.arange(ends.size, dtype=np.uint32).reshape(-1, 2)
    pairs, overlaps, _ = contract_graph(pairs, np.ascontiguousarray(areas), ends.ravel())
    return _match_greedily(pairs.take(np.argsort(-overlaps, kind="stable"), axis=0), count)
