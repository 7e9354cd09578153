"""The route of an image of one strip: one compiled call, and for a batch a loop over it."""

import numpy as np

from ..._utils.arrays import FloatArray, LabelArray, MaskArray
from ..filters.color import PixelRows, Tails, load_band_planes, load_lab_planes
from ..filters.features import allocate_downsampled
from ..filters.neighborhood import downsample_rows
from ..jit import driver, kernel, stage
from ..jit.lanes import load_quad, store_quad
from ..jit.vector import LANES
from ..layout import Metric, Planes, RegionTable, allocate_planes
from ..regions.adjacency import MergeTarget
from ..regions.components import relabel_rows
from .plan import SegmentationPlan
from .stages import (
    SegmentationState,
    StripRegions,
    choose_grid_side,
    cluster_blocks,
    compute_means,
    count_block_channels,
    make_merge_target,
    make_sharp_metric,
    measure_blocks,
    measure_pixels,
    merge_graph,
)
from .weights import sum_steps


@stage
def _merge_strip(
    strip: StripRegions, metric: Metric, target: MergeTarget, margin: int, out: LabelArray
) -> RegionTable:
    """Merge the regions, write them to `out`, padded unless `margin` is 0, and return the sums."""
    regions = np.empty(strip.graph.sums.shape[1], np.int32)  # -1, then each component's region.
    for index in range(len(regions)):
        regions[index] = index - 1
    sums = merge_graph(strip.graph, metric, target, regions[1:])
    origin = (1 - margin, LANES - LANES * margin)
    relabel_rows(0, out.shape[1], strip.components, origin, regions, out)
    return sums


@stage
def _segment_planes(
    planes: Planes, plan: SegmentationPlan, out: LabelArray
) -> tuple[RegionTable, FloatArray, FloatArray]:
    (depth, height, width), (thickness, side), blocks = out.shape, plan.grid.block_shape, planes
    if side > 1:
        blocks = allocate_downsampled(
            depth, height, width, count_block_channels(plan), thickness > 1
        )
        downsample_rows(0, blocks.shape[1], planes, 0, blocks)
    state, weights, ranges = cluster_blocks(blocks, plan, None)
    if plan.ward:
        strip, target = measure_blocks(blocks, 0, state, plan), make_merge_target(plan, False)
        means = compute_means(_merge_strip(strip, state.metric, target, 1, strip.components))
        state = SegmentationState(strip.components, (1, 1), means, state.metric)
    grid_side, steps = 0, sum_steps(planes, plan.n_sharp_channels)
    while True:
        strip = measure_pixels(planes, blocks, 0, state, steps, grid_side, plan)
        grid_side = choose_grid_side(strip.graph.sums, grid_side, plan)
        if grid_side == 0:
            break
    metric = make_sharp_metric(state.metric, plan.n_sharp_channels, plan.grid.block_shape)
    return _merge_strip(strip, metric, make_merge_target(plan, True), 0, out), weights, ranges


@driver
def segment_whole(
    planes: Planes, plan: SegmentationPlan, out: LabelArray
) -> tuple[RegionTable, FloatArray, FloatArray]:
    """Write the labels to `out`; return the segments' sums, and the features' weights and ranges.

    If the blocks are pixels, `planes` has room for the derived features.
    """
    return _segment_planes(planes, plan, out)


@kernel
def segment_batch(
    rows: PixelRows,
    low: FloatArray,
    gain: FloatArray,
    tails: Tails,
    to_lab: bool,
    plan: SegmentationPlan,
    labels: LabelArray,
    geometry: FloatArray,
    weights: FloatArray,
    varies: MaskArray,
) -> None:
    """Fill the last four arguments for each image, which `rows` hold in place of slices.

    `geometry` gets quad 0 of the segments' sums, and `varies` whether any feature does.
    """
    count, height, width = labels.shape
    n_features, n_loaded, side = len(plan.weights) - 1, low.shape[1], plan.grid.block_shape[1]
    planes = allocate_planes(1, height, width, n_loaded if side > 1 else n_features)
    uint8, uint16, float32, valid, length, pitches = rows
    for i in range(count):
        first = i * pitches[0]
        image = PixelRows(uint8[first:], uint16[first:], float32[first:], valid, length, pitches)
        if to_lab:
            load_lab_planes(0, height, image, low[i], gain[i], tails, planes)
        else:
            load_band_planes(0, height, image, low[i], gain[i], tails, planes)
        sums, image_weights, ranges = _segment_planes(planes, plan, labels[i : i + 1])
        for k in range(geometry.shape[1]):
            store_quad(geometry, i, k, load_quad(sums, 0, k))
        varies[i] = False
        for c in range(n_features + 1):
            weights[i, c] = image_weights[c]
            varies[i] |= c < n_features and ranges[c] > 0
