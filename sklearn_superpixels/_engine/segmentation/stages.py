"""The stages that both routes share: cluster blocks, merge them, then refine and merge the pixels.

Both levels are measured a strip at a time.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, LabelArray
from ..filters.features import add_cas_features
from ..filters.neighborhood import downsample_rows
from ..jit import driver, kernel, run_parallel, stage
from ..layout import (
    FIRST_CHANNEL,
    Metric,
    PaddedLabels,
    Planes,
    RegionTable,
    Triple,
    allocate_padded_labels,
    allocate_planes,
)
from ..regions.adjacency import (
    MERGE_FRACTION,
    MergeTarget,
    RegionAdjacencyGraph,
    label_components,
    measure_edges,
    merge_regions,
    sum_regions,
)
from ..regions.components import split_along_grid
from ..regions.sweep import copy_strip_labels, flag_outliers, sweep_borders
from ..regions.tables import count_regions, update_means
from .clustering import cluster_pixels
from .grid import SeedGrid
from .plan import SegmentationPlan
from .weights import damp_noisy_channels

CLUSTER_SMOOTHNESS = 0.1  # Of the sweep that fits the clusters to the blocks.
BLOCK_SMOOTHNESS = 0.5  # Of the sweeps on merged blocks, relative to those on pixels.
# Merging blocks stops at this many regions per segment, plus a constant for small counts.
BLOCK_SURPLUS, MIN_SURPLUS = 1.25, 16
LOOKAHEAD = 1.5  # An iteration considers at most this many candidates per remaining merge.


class SegmentationState(NamedTuple):
    """Regions with the means of their sharp channels."""

    padded_labels: PaddedLabels
    label_shape: tuple[int, int]  # The slices and the side, 1 or 2, that one label covers.
    means: RegionTable
    metric: Metric


class StripRegions(NamedTuple):
    """The connected regions in one strip."""

    graph: RegionAdjacencyGraph
    components: PaddedLabels
    padded_labels: PaddedLabels  # Components in adjacent strips that share a label are one region.
    planes: Planes
    metric: Metric


class _Sweeps(NamedTuple):
    n_sweeps: int
    smoothness: float
    is_final: bool  # Whether to try every neighbor at junctions, and to flag outliers.


@kernel
def make_sharp_metric(metric: Metric, n_channels: int, block_shape: tuple[int, int]) -> Metric:
    """Return the metric of the first `n_channels`, for pixels in place of blocks of that shape."""
    sharp = np.empty((n_channels + 7) // 4 * 4, np.float32)
    for i in range(len(sharp)):
        side = block_shape[0] if i == 0 else block_shape[1] if i < FIRST_CHANNEL else 1
        sharp[i] = metric[i] / (side * side) if i < FIRST_CHANNEL + n_channels else 0
    return sharp


@stage
def compute_penalties(smoothness: float, spacing: Triple) -> tuple[float, float]:
    # A straight border in a slice has three votes per pixel, so a face across slices gets three.
    return smoothness, 3 * smoothness * min(1.0, spacing[2] / spacing[0])


@stage
def _refine_strip(
    planes: Planes,
    top: int,
    spacing: Triple,
    state: SegmentationState,
    sweeps: _Sweeps,
    grid: SeedGrid,
) -> PaddedLabels:
    """Return the labels of `state` for the strip `planes` at row `top`, after `sweeps`."""
    (depth, height, _, pitch), (source, label_shape, means, metric) = planes.shape, state
    padded_labels = allocate_padded_labels(depth, height, pitch)
    is_masked = grid.n_valid < grid.shape[0] * grid.shape[1] * grid.shape[2]
    copy_strip_labels(source, top // label_shape[1], label_shape, planes, is_masked, padded_labels)
    penalties, is_final = compute_penalties(sweeps.smoothness, spacing), sweeps.is_final
    residuals = np.empty(padded_labels.shape, np.float32)
    for _ in range(sweeps.n_sweeps):
        sweep_borders(planes, means, metric, penalties, None, is_final, padded_labels, residuals)
    if is_final:
        flag_outliers(residuals, padded_labels)
    return padded_labels


@stage
def _measure_strip(
    planes: Planes,
    padded_labels: PaddedLabels,
    metric: Metric,
    spacing: Triple,
    plan: SegmentationPlan,
) -> StripRegions:
    components, count = label_components(padded_labels)
    sums = sum_regions(planes, components, count, plan.n_sharp_channels)
    edges = measure_edges(planes, components, count, metric, plan.n_luminance_channels, spacing)
    return StripRegions(
        RegionAdjacencyGraph(sums, edges), components, padded_labels, planes, metric
    )


@driver
def measure_blocks(
    blocks: Planes, top: int, state: SegmentationState, plan: SegmentationPlan
) -> StripRegions:
    """Smooth the clusters in a strip of `blocks` at row `top`, and measure their components."""
    spacing = plan.grid.block_spacing
    sweeps = _Sweeps(min(plan.n_sweeps, 1), CLUSTER_SMOOTHNESS, False)
    padded_labels = _refine_strip(blocks, top, spacing, state, sweeps, plan.grid)
    return _measure_strip(blocks, padded_labels, state.metric, spacing, plan)


@driver
def measure_pixels(
    planes: Planes,
    blocks: Planes,
    top: int,
    state: SegmentationState,
    steps: FloatArray,
    grid_side: int,
    plan: SegmentationPlan,
) -> StripRegions:
    """Refine the regions in a strip at row `top`, split off outliers, and measure the components.

    `steps` is that of the whole image. A positive `grid_side` also splits them along a grid.
    """
    grid, spacing = plan.grid, plan.grid.pixel_spacing
    sweeps = _Sweeps(plan.n_sweeps, BLOCK_SMOOTHNESS * plan.smoothness, False)
    block_top = top // grid.block_shape[1]
    block_labels = _refine_strip(blocks, block_top, grid.block_spacing, state, sweeps, grid)
    metric = damp_noisy_channels(steps, state.metric, plan.n_luminance_channels)
    state = SegmentationState(block_labels, grid.block_shape, state.means, metric)
    sweeps = _Sweeps(plan.n_sweeps, plan.smoothness, plan.n_sweeps > 0 and plan.ward)
    padded_labels = _refine_strip(planes, 0, spacing, state, sweeps, grid)
    if grid_side:
        split_along_grid(padded_labels, top, grid_side)
    return _measure_strip(planes, padded_labels, state.metric, spacing, plan)


@stage
def make_merge_target(plan: SegmentationPlan, is_final: bool) -> MergeTarget:
    """Return the target of the final merges on pixels, or of the earlier ones on blocks."""
    grid = plan.grid
    count, mean_area = grid.n_segments, grid.n_valid / grid.n_segments
    min_area = float(plan.min_area) if plan.ward else np.inf
    reserved_area = max(float(plan.min_area), plan.cost.fragment_area * mean_area)
    if not is_final:
        count, min_area, reserved_area = int(BLOCK_SURPLUS * count) + MIN_SURPLUS, 0.0, 0.0
        mean_area /= grid.block_shape[0] * grid.block_shape[1] ** 2
    return MergeTarget(
        count, plan.cost, mean_area, min_area, reserved_area, MERGE_FRACTION, LOOKAHEAD
    )


@driver
def merge_graph(
    graph: RegionAdjacencyGraph, metric: Metric, target: MergeTarget, label_mapping: LabelArray
) -> RegionTable:
    """Do `merge_regions` in one compiled call, on one thread."""
    return merge_regions(graph, metric, target, label_mapping, None, None)


@stage
def _make_cells(blocks: Planes, plan: SegmentationPlan) -> Planes:
    """Return the planes that are clustered, with all their features."""
    grid, cells = plan.grid, blocks
    if grid.cell_shape[1] > 1:
        depth, height, width = grid.cell_grid
        cells = allocate_planes(depth, height, width, len(plan.weights) - 1)
        run_parallel(downsample_rows, 0, height, blocks, 0, cells)
    if plan.derives_features:
        add_cas_features(cells, plan.n_luminance_channels, grid.block_shape[1] * grid.cell_shape[1])
    return cells


@stage
def count_block_channels(plan: SegmentationPlan) -> int:
    """Return the channels of the blocks, which have room for derived features if they are cells."""
    is_loaded_only = plan.derives_features and plan.grid.cell_shape[1] > 1
    return plan.n_sharp_channels if is_loaded_only else len(plan.weights) - 1


@stage
def cluster_blocks(
    blocks: Planes, plan: SegmentationPlan, seeds: FloatArray | None
) -> tuple[SegmentationState, FloatArray, FloatArray]:
    """Cluster the cells of `blocks`. Also returns the weights and the ranges of the features."""
    clusters = cluster_pixels(_make_cells(blocks, plan), plan, seeds)
    (padded_labels, centers, metric, weights, ranges), cell_shape = clusters, plan.grid.cell_shape
    metric = make_sharp_metric(metric, plan.n_sharp_channels, cell_shape)
    state = SegmentationState(padded_labels, cell_shape, centers[: len(metric) // 4], metric)
    return state, weights, ranges


@stage
def compute_means(sums: RegionTable) -> RegionTable:
    means = np.zeros(sums.shape, np.float32)
    run_parallel(update_means, 0, sums.shape[1] - 1, sums, means)
    return means


@stage
def choose_grid_side(sums: RegionTable, grid_side: int, plan: SegmentationPlan) -> int:
    """Return 0 if there are enough regions, or else the side of a finer grid to split them along.

    Slivers do not count as long as the grid's cells are much larger, so that other regions can
    replace them.
    """
    grid = plan.grid
    mean_area, ndim = grid.n_valid / grid.n_segments, 3 if grid.thickness > 1 else 2
    min_area, cell_area = plan.cost.sliver_area * mean_area, grid_side * grid_side
    cell_area *= grid_side if ndim == 3 else 1
    min_area = 0.0 if 0 < cell_area <= 2 * min_area else min_area
    if grid_side == 1 or count_regions(sums, min_area) >= grid.n_segments:
        return 0
    return grid_side // 2 if grid_side else int(2 * mean_area ** (1 / ndim))
