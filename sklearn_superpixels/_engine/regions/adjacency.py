"""From labels to a region adjacency graph, and the loop that merges its regions."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ..._utils.arrays import FloatArray, LabelArray
from ..jit import run_parallel, stage
from ..jit.vector import LANES
from ..layout import (
    Metric,
    PaddedLabels,
    Planes,
    RegionTable,
    Triple,
    allocate_padded_labels,
    allocate_table,
)
from .components import join_nodes, link_runs, replace_runs
from .edges import (
    CHUNK,
    EdgeList,
    allocate_edges,
    measure_borders,
    relabel_edges,
    reserve_chunks,
    sum_parallel_edges,
)
from .merge import MergeCost, compose_mappings, compute_merge_costs, select_merges
from .tables import add_to_sums, pool_sums
from .tracking import Hysteresis, apply_hysteresis, drop_absorbed

MERGE_FRACTION = 0.45  # Fraction of regions considered per merge iteration.
CHAIN_FRACTION = 0.2  # With fewer merges left per region, no fragment waits for another iteration.
MAX_BLOCK_REGIONS = 4096  # Edges are contracted in blocks whose hash table stays in the cache.


class RegionAdjacencyGraph(NamedTuple):
    sums: RegionTable
    edges: EdgeList


class MergeTarget(NamedTuple):
    """Where merging stops, and how it gets there."""

    n_regions: int
    cost: MergeCost
    mean_area: float  # Of a final segment.
    min_area: float  # Smaller regions merge first.
    reserved_area: float  # Smaller regions keep their turn when a conflict delays them.
    fraction: float  # Of the regions that an iteration considers,
    lookahead: float  # and at most this many times the merges that remain.


class MergeObserver(Protocol):
    """Follows the iterations of `merge_regions`, and may replace their costs."""

    def replace_costs(self, costs: FloatArray) -> None: ...

    def record_iteration(
        self, graph: RegionAdjacencyGraph, merges: LabelArray, costs: FloatArray
    ) -> None: ...


@stage
def label_components(padded_labels: PaddedLabels) -> tuple[PaddedLabels, int]:
    """Return the face-connected components of the labels, in raster order, and their number."""
    depth, n_rows, pitch = padded_labels.shape
    components = allocate_padded_labels(depth, n_rows - 2, pitch - LANES)
    max_links = padded_labels.size * min(depth, 2)
    earlier, later = np.empty(max_links, np.int32), np.empty(max_links, np.int32)
    n_runs, n_links = link_runs(padded_labels, components, earlier, later)
    groups = np.empty(n_runs + 2 * LANES, np.int32)
    count = join_nodes(earlier, later, n_links, groups[LANES : LANES + n_runs])
    replace_runs(padded_labels, groups, components)
    return components, count


@stage
def compute_face_sizes(spacing: Triple) -> Triple:
    """Return the size of a pixel's face across each axis, in units of its mean side in a slice."""
    side = math.sqrt(spacing[1] * spacing[2])
    return side / spacing[0], side / spacing[1], side / spacing[2]


@stage
def sum_regions(planes: Planes, padded_labels: PaddedLabels, count: int, n: int) -> RegionTable:
    """Return the sums of `count` regions over at least the first `n` channels."""
    sums, height = allocate_table(count, n), planes.shape[1]
    add_to_sums(0, 1, (0, height, height), 1, 0, n < 4, planes, padded_labels, sums)
    return sums


@stage
def measure_edges(
    planes: Planes,
    padded_labels: PaddedLabels,
    count: int,
    metric: Metric,
    n_luminance_channels: int,
    spacing: Triple,
) -> EdgeList:
    """Return the edges among `count` regions."""
    (depth, _, pitch), sizes = padded_labels.shape, compute_face_sizes(spacing)
    # A planar graph has fewer than 3 edges per region. In a volume there is no such bound.
    n_chunks = ((3 if depth == 1 else 12) * count + pitch) // CHUNK + 1
    while True:
        out = allocate_edges(n_chunks)
        if measure_borders(padded_labels, count, planes, metric, n_luminance_channels, sizes, out):
            return out
        n_chunks *= 4


@stage
def contract_regions(
    graph: RegionAdjacencyGraph, label_mapping: LabelArray, count: int
) -> RegionAdjacencyGraph:
    """Return the graph of the `count` regions that `label_mapping` forms. Overwrites the edges."""
    edges = graph.edges
    spans = np.empty(2 * len(edges.counts), np.int32)
    run_parallel(relabel_edges, 0, len(edges.counts), label_mapping, edges, spans)
    n_blocks = count // MAX_BLOCK_REGIONS + 1
    block_size, first_chunks = count // n_blocks + 1, np.empty(n_blocks + 1, np.int32)
    reserve_chunks(edges.counts, spans, block_size, first_chunks)
    contracted = allocate_edges(int(first_chunks[n_blocks]))
    run_parallel(
        sum_parallel_edges, 0, n_blocks, block_size, edges, spans, first_chunks, contracted
    )
    return RegionAdjacencyGraph(pool_regions(graph.sums, label_mapping, count), contracted)


@stage
def pool_regions(sums: RegionTable, label_mapping: LabelArray, count: int) -> RegionTable:
    pooled = np.zeros((len(sums), count + 1, 4), np.float32)
    run_parallel(pool_sums, 0, count, sums, label_mapping, pooled)
    return pooled


@stage
def merge_regions(
    graph: RegionAdjacencyGraph,
    metric: Metric,
    target: MergeTarget,
    label_mapping: LabelArray,
    observer: MergeObserver | None,
    hysteresis: Hysteresis | None,
) -> RegionTable:
    """Merge until ``target.n_regions`` regions remain or none touch, and return their sums.

    `label_mapping` holds region indices, and is updated to follow the merges. None as
    `observer` or `hysteresis` compiles without its calls.
    """
    sums = graph.sums
    while sums.shape[1] - 1 > target.n_regions:
        count = sums.shape[1] - 1
        edges, n_remaining = graph.edges, count - target.n_regions
        costs = np.empty((len(edges.counts), 1, CHUNK), np.float32)
        run_parallel(
            compute_merge_costs, 0, len(costs), sums, metric, target.cost, target.mean_area,
            edges, costs,
        )  # fmt: skip
        if observer is not None:
            observer.replace_costs(costs)
        if hysteresis is not None:
            apply_hysteresis(hysteresis, edges, costs)
        quota = max(1, int(min(target.fraction * count, target.lookahead * n_remaining + 4)))
        merge_costs = np.empty(min(quota, n_remaining), np.float32)
        merges, mapping = np.empty(2 * len(merge_costs), np.int32), np.empty(count, np.int32)
        # Scratch arrays from NumPy get huge pages, which halves the time of this serial step.
        scratch = np.empty(count, np.int64), np.empty((3, count), np.int32)
        n_merges = select_merges(
            sums,
            edges,
            costs,
            quota,
            target.min_area,
            target.reserved_area,
            n_remaining < CHAIN_FRACTION * count,
            scratch,
            merges,
            merge_costs,
            mapping,
        )
        if n_merges == 0:
            break
        run_parallel(compose_mappings, 0, len(label_mapping), mapping, label_mapping)
        if n_merges == n_remaining and observer is None:
            return pool_regions(sums, mapping, target.n_regions)
        if hysteresis is not None:
            drop_absorbed(merges, n_merges, count, hysteresis.groups)
        graph = contract_regions(graph, mapping, count - n_merges)
        sums = graph.sums
        if observer is not None:
            observer.record_iteration(graph, merges[: 2 * n_merges], merge_costs[:n_merges])
    return sums
