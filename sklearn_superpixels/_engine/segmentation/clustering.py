"""Local k-means with adaptive feature weights: Algorithm 1 of the CAS paper."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray
from ..jit import run_parallel, stage
from ..jit.vector import LANES
from ..layout import (
    Metric,
    PaddedLabels,
    Planes,
    RegionTable,
    allocate_padded_labels,
    allocate_table,
)
from ..regions.tables import add_to_sums, measure_variances, update_means
from .assign import assign_in_windows, assign_on_grid
from .plan import SegmentationPlan
from .seeds import distribute_seeds, initialize_centers, place_seeds
from .structure import compute_local_scales, make_unit_scales
from .weights import combine_extremes, find_row_extremes, update_metric

MIN_BAND_ROWS = 32


class Clusters(NamedTuple):
    """The result of clustering. `weights` and `ranges` have an entry per channel and position."""

    padded_labels: PaddedLabels
    centers: RegionTable
    metric: Metric
    weights: FloatArray
    ranges: FloatArray


@stage
def measure_ranges(planes: Planes, plan: SegmentationPlan) -> FloatArray:
    """Return the R of Eq. 14, unless `plan` fixes it. That of position is the search window."""
    if len(plan.ranges):
        return plan.ranges
    _, height, n_channels, _ = planes.shape
    extremes, ranges = np.empty((height, n_channels, 2), np.float32), np.empty(n_channels + 1)
    run_parallel(find_row_extremes, 0, height, planes, extremes)
    combine_extremes(extremes, ranges)
    ranges[n_channels] = 2 * plan.grid.step
    return ranges


@stage
def cluster_pixels(planes: Planes, plan: SegmentationPlan, seeds: FloatArray | None) -> Clusters:
    """Seed and cluster `planes`.

    If `seeds` is None, pixels choose among the centers that surround them on the seed grid.
    Otherwise each center searches its own window, from `seeds` or, if that is empty, from the grid.
    """
    grid = plan.grid
    depth, height, n_channels, pitch = planes.shape
    scale_map = compute_local_scales(planes, plan)
    density = scale_map if plan.adaptive_density else make_unit_scales()
    line_starts, mass = distribute_seeds(grid, density)
    count, n_lines = int(line_starts[-1]), len(mass)
    centers = allocate_table(count, n_channels)
    next_seeds = np.empty((n_lines, 1, pitch + LANES), np.int32)
    run_parallel(
        place_seeds, 0, n_lines, grid, line_starts, mass, density.cell[2], centers, next_seeds
    )
    # A grid center has pixels in at most two bands, so alternate bands can be summed in parallel.
    band_rows = max(MIN_BAND_ROWS, 2 * height // grid.rows + 2)
    if seeds is not None:
        band_rows = height
        if len(seeds):
            count, centers = len(seeds), allocate_table(len(seeds), n_channels)
            centers[0, :count, :3] = seeds
    run_parallel(initialize_centers, 0, count + 1, planes, grid.search_radius, centers)

    padded_labels, sums = (
        allocate_padded_labels(depth, height, pitch),
        allocate_table(count, n_channels),
    )
    ranges, weights = measure_ranges(planes, plan), plan.weights.copy()
    metric, variances = np.empty(4 * len(centers), np.float32), np.zeros((2, 4 * len(centers)))
    options = plan.metric_options
    update_metric(options, grid.spacing, ranges, variances, False, weights, metric)
    for phase in range(grid.n_iterations):
        is_last = phase == grid.n_iterations - 1
        stride = 1 if is_last else grid.stride
        if seeds is None:
            run_parallel(
                assign_on_grid, 0, grid.rows + 1, planes, centers, metric, grid, scale_map,
                stride, phase, line_starts, next_seeds, padded_labels,
            )  # fmt: skip
        else:
            run_parallel(
                assign_in_windows, 0, height, planes, centers, metric, grid.search_radius,
                scale_map, stride, phase, plan.adaptive_density, padded_labels,
            )  # fmt: skip
        if is_last and plan.approximate and phase > 0:
            break
        for top in range(0, min(2 * band_rows, height), band_rows):
            n_bands, bands = -((top - height) // (2 * band_rows)), (top, band_rows, 2 * band_rows)
            run_parallel(
                add_to_sums, 0, n_bands, bands, stride, phase, False, planes, padded_labels, sums
            )
        run_parallel(update_means, 0, count, sums, centers)
        sampling = (stride, phase, grid.variance_period)
        measure_variances(planes, padded_labels, centers, sampling, variances)
        update_metric(options, grid.spacing, ranges, variances, plan.adapt_weights, weights, metric)
    return Clusters(padded_labels, centers, metric, weights, ranges)
