"""Merging under a minimum segment area, for results that must be nested."""

from collections.abc import Callable

import numpy as np

from ..._utils.arrays import FloatArray, LabelArray, MaskArray
from .region_graph import RegionGraph

type CostFunction = Callable[[RegionGraph], FloatArray]

STEP_FRACTION = 0.45  # The fraction of the remaining merges per step.
RESTRICTED_STEP_FRACTION = 0.25  # Of the small regions, in a step that merges only those.
_EXCLUDED_COST = np.float32(1e37)


def _find_small_regions(graph: RegionGraph, min_area: int) -> MaskArray:
    """Return the regions below `min_area` that have a neighbor."""
    has_neighbor = np.zeros(len(graph.leaf_regions), bool)
    has_neighbor[graph.pairs] = True
    return has_neighbor & (graph.areas < min_area)


def merge_in_steps(
    graph: RegionGraph, n_segments: int, min_area: int, compute_costs: CostFunction
) -> tuple[LabelArray, FloatArray]:
    """Merge to `n_segments` in nearly the order of cost, and leave no region below `min_area`.

    One merge is reserved for each small region. If there are too few for that, small regions
    prefer each other, the more so the larger the deficit; some may still remain at the end.
    """

    def compute_restricted_costs(graph: RegionGraph) -> FloatArray:
        is_small, areas = _find_small_regions(graph, min_area), graph.areas
        first, second = graph.pairs.T
        costs = compute_costs(graph)
        if (deficit := is_small.sum() - (graph.n_regions - n_segments)) > 0:
            # The area in excess of `min_area` is lost to the other small regions.
            slack = max(float(total_area) / n_segments / min_area - 1, 0.05)
            excess = np.maximum((areas[first] + areas[second]) / min_area, 1)
            costs = (costs + 1e-12) * np.minimum(excess, 4) ** min(
                8 / slack**2 * deficit / n_segments, 30
            )
        is_allowed = is_small[first] | is_small[second]
        return np.where(is_allowed, np.minimum(costs, 1e36), _EXCLUDED_COST).astype(np.float32)

    steps, total_area = (
        [(np.empty((0, 2), np.int32), np.empty(0, np.float32))],
        graph.context.regions.areas.sum(),
    )
    while (n_remaining := graph.n_regions - n_segments) > 0 and len(graph.pairs):
        n_small = int(_find_small_regions(graph, min_area).sum()) if min_area > 1 else 0
        n_merges = max(1, int(STEP_FRACTION * n_remaining))
        if is_restricted := n_merges > n_remaining - n_small:
            n_merges = max(1, int(RESTRICTED_STEP_FRACTION * min(n_small, n_remaining)))
        cost_function = compute_restricted_costs if is_restricted else compute_costs
        steps.append(
            graph.merge(graph.n_regions - n_merges, cost_function, n_merges / graph.n_regions)
        )
    merges, costs = map(np.concatenate, zip(*steps, strict=True))
    return merges, costs


def has_small_regions(graph: RegionGraph, min_area: int) -> bool:
    """Whether a region that is not a whole island has fewer than `min_area` pixels."""
    return bool(_find_small_regions(graph, min_area).any())
