"""The translation of each region of a label map from one video frame to the next."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..filters.value_range import make_low_discrepancy_indices
from ..jit import run_parallel
from .matching import WINDOW_WIDTH, compute_matching_costs

SEARCH_RADIUS = {2: (7, 7), 3: (2, 4, 4)}  # In pixels along each axis, by dimension.
SAMPLES_PER_REGION = 64
CHUNK_SIZE = 2048  # Regions whose costs are in memory at once.
MIN_COST_RATIO = 1.5  # A region leaves the global motion only if its own fits this much better.
DISTANCE_PENALTY = 0.02  # Per squared pixel of displacement; resolves the aperture problem.
POOL_SIZE = 4  # The coarse search reaches this many times as far along rows and columns.
COARSE_GRID_SIZE = 6  # Regions along the rows and the columns of the coarse search.


class _Motion(NamedTuple):
    global_shift: IndexArray
    shifts: IndexArray
    residual: float  # The typical cost of a region's best match.


def _match_regions(
    labels: LabelArray, count: int, previous_frame: FloatArray, frame: FloatArray
) -> _Motion:
    """Search within `SEARCH_RADIUS` of no motion."""
    radii = np.minimum(SEARCH_RADIUS[labels.ndim], np.subtract(labels.shape, 1))
    padding = [(radius, radius) for radius in radii[:-1]] + [(radii[-1], WINDOW_WIDTH)]
    padded_frame = np.pad(frame, padding, constant_values=np.nan)
    window = np.indices(2 * radii + 1).reshape(labels.ndim, -1)
    width, displacements = 2 * radii[-1] + 1, window.T - radii
    row_offsets = np.ravel_multi_index(tuple(window[:, ::width]), padded_frame.shape)

    indices = make_low_discrepancy_indices(labels.size, SAMPLES_PER_REGION * count)
    indices = indices[np.argsort(labels.reshape(-1)[indices], kind="stable")]
    starts = np.searchsorted(labels.reshape(-1)[indices], np.arange(count + 1))
    bounds, values = np.column_stack([starts[:-1], starts[1:]]), previous_frame.reshape(-1)[indices]
    indices = np.ravel_multi_index(np.unravel_index(indices, labels.shape), padded_frame.shape)

    def compute_costs(regions: IndexArray) -> FloatArray:
        costs = np.empty((len(regions), len(row_offsets), WINDOW_WIDTH), np.float32)
        run_parallel(
            compute_matching_costs, 0, len(regions), bounds[regions], indices, values,
            padded_frame.reshape(-1), row_offsets, costs,
        )  # fmt: skip
        costs = np.maximum(costs[..., :width].reshape(len(regions), -1), 0)
        # A displacement that leaves the frame is no evidence: it gets the region's mean cost.
        is_known = ~np.isnan(costs)
        means = costs.sum(axis=1, where=is_known) / np.maximum(is_known.sum(axis=1), 1)
        return np.where(is_known, costs, means[:, None].astype(np.float32))

    voters = np.arange(0, count, math.ceil(count / CHUNK_SIZE))
    costs = compute_costs(voters)
    noise = np.median(costs.min(axis=1)) + 1e-3 * np.median(costs) + np.float32(1e-6)
    # Votes are bounded and weighted by area, so that a small textured object does not decide.
    ratios = np.minimum(
        (costs + noise) / (costs.min(axis=1, keepdims=True) + noise), MIN_COST_RATIO
    )
    global_costs = np.einsum("k,kd->d", np.diff(starts)[voters] / len(indices), ratios) * (
        count / len(voters)
    )
    residuals = costs.min(axis=1)[costs.any(axis=1)]
    best = np.argmin(global_costs + 1e-4 * (displacements**2).sum(axis=1))
    penalties = 1 + DISTANCE_PENALTY * ((displacements - displacements[best]) ** 2).sum(axis=1)
    penalties = np.where(penalties > 1, MIN_COST_RATIO * penalties, 1).astype(np.float32)
    chunks = np.array_split(np.arange(count), math.ceil(count / CHUNK_SIZE))
    choices = [
        (((costs if len(chunks) == 1 else compute_costs(chunk)) + noise) * penalties).argmin(axis=1)
        for chunk in chunks
    ]
    residual = float(np.median(residuals)) if len(residuals) else np.inf
    return _Motion(displacements[best], displacements[np.concatenate(choices)], residual)


def _pool_frame(frame: FloatArray) -> FloatArray:
    height, width = (size - size % POOL_SIZE for size in frame.shape[-2:])
    rows = reduce(np.add, (frame[..., i:height:POOL_SIZE, :] for i in range(POOL_SIZE)))
    return reduce(np.add, (rows[..., i:width:POOL_SIZE] for i in range(POOL_SIZE))) / POOL_SIZE**2


def _estimate_coarse_shift(previous_frame: FloatArray, frame: FloatArray) -> IndexArray:
    """Return the global displacement to the nearest `POOL_SIZE` pixels, and none in depth."""
    offset = np.zeros(frame.ndim, np.intp)
    if min(frame.shape[-2:]) >= POOL_SIZE * COARSE_GRID_SIZE:
        pooled = _pool_frame(frame)
        rows, columns = (np.arange(size) * COARSE_GRID_SIZE // size for size in pooled.shape[-2:])
        grid = np.broadcast_to(rows[:, None] * COARSE_GRID_SIZE + columns, pooled.shape)
        motion = _match_regions(
            grid.astype(np.int32), COARSE_GRID_SIZE**2, _pool_frame(previous_frame), pooled
        )
        offset[-2:] = POOL_SIZE * motion.global_shift[-2:]
    return offset


def translate[T: np.ndarray](array: T, shift: IndexArray, fill: float) -> T:
    """Return `array` moved by `shift`, with `fill` in the uncovered part."""
    sizes = np.maximum(array.shape - np.abs(shift), 0)
    source, target = (
        tuple(map(slice, start, start + sizes, strict=True))
        for start in (np.maximum(-shift, 0), np.maximum(shift, 0))
    )
    moved = np.full_like(array, fill)
    moved[target] = array[source]
    return moved


def estimate_motion(
    labels: LabelArray, count: int, previous_frame: FloatArray, frame: FloatArray
) -> tuple[IndexArray, IndexArray]:
    """Return the global displacement, (ndim,), and that of each region, (count, ndim), in pixels.

    `labels` segment `previous_frame`. Both frames are single float32 channels, NaN on no-data.
    """
    motion = _match_regions(labels, count, previous_frame, frame)
    offset = _estimate_coarse_shift(previous_frame, frame)
    if np.abs(offset).max() >= SEARCH_RADIUS[labels.ndim][-1]:
        distant = _match_regions(labels, count, previous_frame, translate(frame, -offset, np.nan))
        if distant.residual < motion.residual:
            return distant.global_shift + offset, distant.shifts + offset
    return motion.global_shift, motion.shifts
