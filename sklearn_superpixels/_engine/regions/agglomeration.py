"""Agglomeration of a region graph under any cost, into a tree with monotone heights.

It reads no pixels, so the graph may come from a whole image or from tiles. Each iteration merges
a fixed fraction of the regions, which makes the total time linear in the number of edges.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, kernel
from ..layout import Edges
from .graphs import add_rows, contract_graph
from .merge import ABSORBED, FREE, SURVIVOR


class MeanGraph(NamedTuple):
    """Regions with values that merges average, and edges with values that merges add."""

    areas: FloatArray
    means: FloatArray  # float32 (n_regions, n_values)
    pairs: Edges
    border_sums: FloatArray  # float32 (n_edges, n_sums); the first is the border's size.


@kernel
def find_cheapest_targets(
    pairs: Edges, costs: FloatArray, areas: FloatArray, lowest: FloatArray, targets: LabelArray
) -> None:
    """Lower each region's entry of `lowest` to its cheapest edge to a larger region, its target."""
    disable_unrolling()
    for edge in range(len(pairs)):
        a, b = pairs[edge, 0], pairs[edge, 1]
        small, large = (a, b) if areas[a] < areas[b] else (b, a)
        if costs[edge] < lowest[small]:
            lowest[small], targets[small] = costs[edge], large


@kernel
def accept_merges(
    queue: IndexArray,
    targets: LabelArray,
    costs: FloatArray,
    heights: FloatArray,
    states: LabelArray,
    label_mapping: LabelArray,
) -> int:
    """Join the regions of `queue` to their `targets`, unless one would absorb and be absorbed.

    The accepted regions move to the front of `queue`, and their number is returned. Their `costs`
    become heights, which are at least the `heights` of both parts.
    """
    disable_unrolling()
    count = 0
    for i in range(len(queue)):
        small, large = queue[i], targets[queue[i]]
        if states[small] == FREE and states[large] != ABSORBED:
            states[small], states[large] = ABSORBED, SURVIVOR
            costs[small] = heights[large] = max(costs[small], heights[small], heights[large])
            queue[count], count = small, count + 1
    n_survivors = 0
    for k in range(len(states)):
        label_mapping[k] = n_survivors
        n_survivors += states[k] != ABSORBED
    for i in range(count):
        label_mapping[queue[i]] = label_mapping[targets[queue[i]]]
    return count


def contract_means(
    graph: MeanGraph, label_mapping: LabelArray, count: int
) -> tuple[MeanGraph, IndexArray]:
    """Return the graph of the regions that `label_mapping` forms, and each edge's new index."""
    areas = np.bincount(label_mapping, graph.areas, count)
    shares = (graph.areas / areas.take(label_mapping)).astype(np.float32)
    means = add_rows(graph.means * shares[:, None], label_mapping, count)
    pairs, _, edge_indices = contract_graph(graph.pairs, np.zeros(len(graph.pairs)), label_mapping)
    border_sums = add_rows(graph.border_sums, edge_indices, len(pairs))
    return MeanGraph(areas, means, pairs, border_sums), edge_indices


def agglomerate(
    graph: MeanGraph,
    compute_costs: Callable[[MeanGraph, IndexArray], FloatArray],
    fraction: float,
    max_height: float = np.inf,
    min_area: int = 1,
) -> tuple[LabelArray, FloatArray]:
    """Return the merges (absorbed, survivor) of the leaves in order of height, and their heights.

    `compute_costs` gives those of some edges, from only these and their regions and outlines.
    Each iteration considers `fraction` of the regions. The tree is complete up to `max_height`.
    Regions below `min_area` merge first, at height 0.
    """
    leaves = np.arange(len(graph.areas), dtype=np.int32)
    heights, costs = np.zeros(len(leaves), np.float32), np.empty(len(graph.pairs), np.float32)
    changed = np.arange(len(costs))
    steps = [(np.empty((0, 2), np.int32), heights[:0])]
    while len(costs):
        count, costs[changed] = len(leaves), compute_costs(graph, changed)
        is_forced = min_area > 1 and (graph.areas.take(graph.pairs) < min_area).any()
        if not is_forced and float(costs.min()) > max_height:
            break
        lowest, targets = np.full(count, np.inf, np.float32), np.empty(count, np.int32)
        find_cheapest_targets(graph.pairs, costs, graph.areas, lowest, targets)
        candidates = np.flatnonzero(
            (lowest < np.inf) & (graph.areas < min_area if is_forced else True)
        )
        quota, keys = max(1, int(fraction * len(candidates))), lowest.take(candidates)
        candidates = candidates[keys <= np.partition(keys, quota - 1)[quota - 1]]
        queue = candidates.take(np.argsort(lowest.take(candidates), kind="stable"))
        if is_forced:
            lowest[:] = 0
        states, label_mapping = np.zeros((2, count), np.int32)
        n_merges = accept_merges(queue, targets, lowest, heights, states, label_mapping)
        absorbed, is_kept = queue[:n_merges], states != ABSORBED
        merges = np.column_stack([leaves.take(absorbed), leaves.take(targets.take(absorbed))])
        steps.append((merges, lowest.take(absorbed)))

        is_affected = states.take(graph.pairs[:, 0]) | states.take(graph.pairs[:, 1])
        graph, edge_indices = contract_means(graph, label_mapping, count - n_merges)
        leaves, heights, unchanged = (
            leaves[is_kept],
            heights[is_kept],
            np.flatnonzero(is_affected == FREE),
        )
        previous, costs = costs, np.full(len(graph.pairs), np.nan, np.float32)
        costs[edge_indices.take(unchanged)] = previous.take(unchanged)
        changed = np.flatnonzero(np.isnan(costs))
    merges, merge_heights = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(merge_heights, kind="stable")
    return merges[order], merge_heights[order].astype(np.float64)
