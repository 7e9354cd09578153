"""The number and layout of seeds, and the resolution at which they are clustered."""

import math
from functools import lru_cache
from typing import NamedTuple

from ..layout import Triple

type Shape = tuple[int, int, int]

# The minimum seed steps, in pixels, for pooling pixels into blocks and blocks into cells. They are
# low where merging forms the segments, and higher in volumes or where clusters become segments.
MERGED_STEPS, VOLUME_STEPS, UNMERGED_STEPS = (2.5, 4.9), (4.9, 13.5), (4.9, math.inf)
MIN_MERGED_OVERSAMPLING = 1.5  # Seeds per segment from which merging forms the segments.
MIN_OVERSAMPLED_STEP = 6.5  # Oversampling beyond 2 stops at this step.
MIN_ROWS = 3.0  # The minimum number of rows between seeds in a subsampled iteration.
VARIANCE_ROWS, VARIANCE_PIXELS = 16, 2048  # The minimum sample for the variances of Eq. 13.


class SeedGrid(NamedTuple):
    """The geometry of one segmentation. Lengths are in cells by default.

    Clustering runs on cells, which consist of blocks, and the first merges on blocks of pixels.
    """

    shape: Shape  # At full resolution.
    n_segments: int
    n_valid: int  # Pixels with data, at full resolution.
    block_shape: tuple[int, int]  # The slices and the side of a block: 1 or 2 pixels.
    cell_shape: tuple[int, int]  # The slices and the side of a cell: 1 or 2 blocks.
    cell_grid: Shape  # The shape of the image in cells.
    n_seeds: int
    layers: int
    rows: int
    stagger: float  # The shift between neighboring lines of seeds, in seed steps.
    step: float  # The papers' S, in units of `spacing`.
    pixel_spacing: Triple
    block_spacing: Triple
    spacing: Triple
    search_radius: Triple
    thickness: float  # Slices between seeds, at full resolution; 1 for a 2-D image.
    stride: int
    n_iterations: int
    variance_period: int  # Variances are measured on every so many of the visited rows.


def _compute_seed_step(shape: Shape, spacing: Triple, count: int) -> float:
    """Return the distance between seeds, excluding axes that are too short or too coarse."""
    free_axes, remaining_count = {0, 1, 2}, float(count)
    while True:
        step = (math.prod(shape[i] * spacing[i] for i in free_axes) / remaining_count) ** (
            1 / len(free_axes)
        )
        short = [i for i in sorted(free_axes) if shape[i] * spacing[i] < step or shape[i] == 1]
        coarse = [i for i in sorted(free_axes) if spacing[i] > step]
        if len(free_axes) == 1 or not (short or coarse):
            return float(step)
        axis = (short or coarse)[0]
        free_axes.remove(axis)
        remaining_count /= 1 if short else shape[axis]


def _is_volume(shape: Shape, spacing: Triple) -> bool:
    """Whether slices are close enough to be pooled like rows and columns."""
    return shape[0] > 1 and spacing[0] < 2 * min(spacing[1:])


def _limit_seed_count(count: float, n_covering: float, shape: Shape, spacing: Triple) -> float:
    """Return at most `count` seeds for `n_covering` segments, fewer where that saves much time."""

    def count_seeds(step: float) -> float:
        sides = (max(1.0, step * min(spacing[1:]) / size) for size in spacing)
        return math.prod(max(1.0, n / side) for n, side in zip(shape, sides, strict=True))

    count = min(count, max(2 * n_covering, count_seeds(MIN_OVERSAMPLED_STEP)))
    for min_step in () if _is_volume(shape, spacing) else MERGED_STEPS:
        if (limit := count_seeds(min_step + 0.1)) >= MIN_MERGED_OVERSAMPLING * n_covering:
            count = min(count, limit)
    return count


def _choose_pooling(steps: list[float], depth: int, min_step: float) -> tuple[int, int]:
    """Return the slices and the side, 1 or 2, to pool where seeds are `min_step` apart."""
    side = 2 if min(steps[1:]) >= min_step else 1
    return side if min(steps[0], depth) >= max(min_step, VOLUME_STEPS[0]) else 1, side


def _choose_variance_period(cell_grid: Shape, stride: int, valid_fraction: float) -> int:
    depth, height, width = cell_grid
    n_rows = depth * height / stride * valid_fraction
    period = max(1, int(n_rows / max(VARIANCE_ROWS, VARIANCE_PIXELS / width)))
    while math.gcd(period, height // stride + 1) > 1:  # Each slice then has other rows.
        period -= 1
    return period


@lru_cache(maxsize=256)
def plan_seed_grid(
    shape: Shape,
    spacing: Triple,
    n_valid: int,
    n_segments: int,
    oversampling: float,
    max_iter: int,
    approximate: bool,
    search: float = 1.0,
) -> SeedGrid:
    """Choose the seeds, blocks and cells. Windows extend `search` seed steps to each side."""
    n_pixels = math.prod(shape)
    n_covering = n_segments * n_pixels / n_valid  # The segments that would cover the whole image.
    expected = max(n_pixels / n_valid, n_covering * oversampling)
    if approximate:
        expected = _limit_seed_count(expected, n_covering, shape, spacing)
    n_seeds = min(round(expected), n_pixels)
    step = _compute_seed_step(shape, spacing, n_seeds)
    steps = [step / size for size in spacing]

    is_merged = approximate and n_seeds >= MIN_MERGED_OVERSAMPLING * n_covering
    min_steps = VOLUME_STEPS if _is_volume(shape, spacing) else MERGED_STEPS
    if not is_merged:
        min_steps = UNMERGED_STEPS if approximate else (math.inf, math.inf)
    (thickness, side), cell_shape = (_choose_pooling(steps, shape[0], each) for each in min_steps)
    cell = (thickness * cell_shape[0], side * cell_shape[1], side * cell_shape[1])
    depth, height, width = (-(-n // size) for n, size in zip(shape, cell, strict=True))

    layers, rows = (min(max(1, round(shape[i] / steps[i])), shape[i], n_seeds) for i in (0, 1))
    z, y, x = (max(1.0, search * steps[i] / cell[i]) for i in range(3))
    stride = variance_period = 1
    if approximate:
        stride = 2 ** int(math.log2(max(1.0, min(steps[1], shape[1]) / cell[1] / MIN_ROWS)))
        variance_period = _choose_variance_period(
            (depth, height, width), stride, n_valid / n_pixels
        )
    return SeedGrid(
        shape=shape,
        n_segments=n_segments,
        n_valid=n_valid,
        block_shape=(thickness, side),
        cell_shape=cell_shape,
        cell_grid=(depth, height, width),
        n_seeds=n_seeds,
        layers=layers,
        rows=min(rows, max(1, n_seeds // layers)),
        stagger=0.5 if is_merged else 0.0,
        step=step,
        pixel_spacing=spacing,
        block_spacing=(spacing[0] * thickness, spacing[1] * side, spacing[2] * side),
        spacing=(spacing[0] * cell[0], spacing[1] * cell[1], spacing[2] * cell[2]),
        search_radius=(z, y, x),
        thickness=max(1.0, min(steps[0], float(shape[0]))),
        stride=stride,
        n_iterations=max_iter,
        variance_period=variance_period,
    )
