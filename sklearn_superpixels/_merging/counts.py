"""The merging of a `RegionMerger` to a count."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.segmentation import Segmentation, make_region_map
from .._engine import (
    MergeContext,
    RegionGraph,
    RunLengthLabels,
    has_small_regions,
    merge_in_steps,
)
from .._segmentation.sizes import compute_bounds, enforce_sizes
from .._utils.arrays import FloatArray, LabelArray
from .._utils.validation import InvalidParameter
from .context import refine_merged
from .edge_features import (
    LEARNED_MERGE_FRACTION,
    FeatureGraph,
    compute_learned_costs,
    has_object_columns,
)
from .tables import apply_table
from .tree import MergeTree

if TYPE_CHECKING:
    from .merger import RegionMerger


def _make_graph(
    merger: RegionMerger, leaves: Segmentation, table: FloatArray | None
) -> tuple[RegionGraph, Any]:
    """Return the graph of `leaves`, and its cost function; None is the engine's own."""
    context, compute_costs = merger._make_context(leaves), None
    if merger.regressor_ is None or len(context.regions.edges.pairs) == 0:
        graph = RegionGraph(context)
    else:
        graph = FeatureGraph(context, leaves, has_object_columns(merger.regressor_, context, False))
        compute_costs = partial(compute_learned_costs, merger.regressor_)
    if table is None:
        return graph, compute_costs
    return graph, partial(apply_table, compute_costs or RegionGraph.compute_ward_costs, table)


def build_count_tree(
    merger: RegionMerger, leaves: Segmentation, table: FloatArray | None, is_tree: bool
) -> tuple[MergeTree, MergeContext | None]:
    """Merge down to `n_segments`, or completely if `is_tree`."""
    n_segments = 1 if is_tree else merger.n_segments
    min_area = compute_bounds(merger.min_size, None, leaves.spacing).min_area
    if leaves.n_segments <= (n_segments if min_area <= 1 else 1):
        areas = make_region_map(leaves).areas
        return MergeTree(leaves, areas, np.empty((0, 2), np.int32), np.empty(0)), None
    (graph, compute_costs), steps = _make_graph(merger, leaves, table), []
    if min_area > 1:
        step_costs = compute_costs or RegionGraph.compute_ward_costs
        steps.append(merge_in_steps(graph, merger.n_segments, min_area, step_costs))
        if (is_tree or not merger.n_sweeps) and has_small_regions(graph, min_area):
            raise InvalidParameter(
                f"min_size={merger.min_size:g} ({min_area} pixels) cannot be reached by merging "
                f"{leaves.n_segments} segments to n_segments={merger.n_segments}. Lower min_size "
                "or n_segments, or let transform move borders with n_sweeps of 1 or more."
            )
    learned_options = (compute_costs, LEARNED_MERGE_FRACTION) if compute_costs else ()
    steps.append(graph.merge(n_segments, *learned_options))
    merges, costs = map(np.concatenate, zip(*steps, strict=True))
    return MergeTree(leaves, graph.context.regions.areas.copy(), merges, costs), graph.context


def merge_to_count(
    merger: RegionMerger, leaves: Segmentation, table: FloatArray | None
) -> tuple[LabelArray, int, FloatArray]:
    tree, context = build_count_tree(merger, leaves, table, is_tree=False)
    merged, leaf_labels = tree._cut(merger.n_segments)
    if context is not None and merger.n_sweeps:
        if len(tree.merges):
            options = int(merger.n_sweeps), float(merger.smoothness)
            merged = refine_merged(context, leaves, merged, leaf_labels, *options)
        bounds = compute_bounds(merger.min_size, None, leaves.spacing)
        labels = enforce_sizes(merged.labels, merged.n_segments, bounds, merger)
        if labels is not merged.labels:
            return labels, merged.n_segments, RunLengthLabels(labels, merged.n_segments).centers
    return merged.labels, merged.n_segments, merged.centers
