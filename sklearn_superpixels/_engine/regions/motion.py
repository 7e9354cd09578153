"""The translation of each region of a label map from one video frame to the next."""

import math
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import run_parallel
from .matching import WINDOW_WIDTH, compute_matching_costs, sample_regions, sum_bounded_losses

SEARCH_RADIUS = {2: (7, 7), 3: (2, 4, 4)}  # In pixels along each axis, by dimension.
SAMPLES_PER_REGION = 64
N_VOTERS = 48  # The regions that choose the global motion.
MAX_UNANIMOUS_LOSS = 0.25  # Of the mean loss. With a higher one, the pan may exceed the radius.
MIN_SEARCHED_COST = 1.5  # In units of the noise. A region that fits better has the global motion.
CHUNK_SIZE = 2048  # Regions whose costs are in memory at once.
MIN_COST_RATIO = 1.5  # A region leaves the global motion only if its own fits this much better.
DISTANCE_PENALTY = 0.02  # Per squared pixel of displacement; resolves the aperture problem.
POOL_SIZE = 4  # The coarse search reaches this many times as far along rows and columns.
COARSE_GRID_SIZE = 6  # Regions along the rows and the columns of the coarse search.


class _Window(NamedTuple):
    """The displacements that are searched, and their rows in the padded frame."""

    radii: IndexArray
    width: int
    padded_shape: tuple[int, ...]
    row_offsets: IndexArray
    displacements: IndexArray
    squares: IndexArray  # Of their lengths.


@lru_cache(maxsize=16)
def _plan_window(shape: tuple[int, ...]) -> _Window:
    radii = np.minimum(SEARCH_RADIUS[len(shape)], np.subtract(shape, 1))
    padded, width = 2 * radii + shape, int(2 * radii[-1] + 1)
    padded[-1] += WINDOW_WIDTH
    indices = np.indices(2 * radii + 1).reshape(len(shape), -1)
    offsets, steps = np.ravel_multi_index(tuple(indices[:, ::width]), padded), indices.T - radii
    return _Window(radii, width, (*padded.tolist(),), offsets, steps, (steps**2).sum(axis=1))


class _Matcher:
    """Compares samples of each region with `frame`, within SEARCH_RADIUS of `offset`."""

    def __init__(
        self,
        labels: LabelArray,
        count: int,
        previous_frame: FloatArray,
        frame: FloatArray,
        offset: Any = 0,
    ) -> None:
        window = _plan_window(labels.shape)
        shape, self._row_offsets, self._width = (
            window.padded_shape,
            window.row_offsets,
            window.width,
        )
        self._padded_frame = _pad_frame(frame, (window.radii - offset).tolist(), shape).ravel()
        self.displacements, self._squares = window.displacements + offset, window.squares
        self._bounds, *self._samples = sample_regions(
            labels.reshape(-1, *labels.shape[-2:]),
            count,
            previous_frame.reshape(-1),
            SAMPLES_PER_REGION * count,
            shape[-2:],
        )
        self._vote(np.arange(0, count, math.ceil(count / N_VOTERS)))

    def _compute_costs(self, regions: IndexArray, rows: slice = slice(None)) -> FloatArray:
        """Return the cost of each region at the displacements of some rows of the window."""
        row_offsets = self._row_offsets[rows]
        costs = np.empty((len(regions), len(row_offsets) * self._width), np.float32)
        run_parallel(
            compute_matching_costs, 0, len(regions), self._bounds[regions], *self._samples,
            self._padded_frame, row_offsets, costs,
        )  # fmt: skip
        return costs

    def _vote(self, voters: IndexArray) -> None:
        """Choose the global displacement, and measure the noise."""
        costs = self._compute_costs(voters)
        minima, totals, bounds = costs.min(axis=1), np.einsum("kd->k", costs), self._bounds[voters]
        self._noise = _get_median(minima) + 1e-3 * _get_median(totals) / costs.shape[1] + 1e-6
        # Votes are bounded and weighted by area, so that a small textured object does not decide.
        losses = sum_bounded_losses(costs, minima, bounds, self._noise, MIN_COST_RATIO)
        self.best = int(np.argmin(losses + 1e-4 * self._squares))
        is_inside = self._squares[self.best] < (self._width // 2) ** 2
        self.is_unanimous = is_inside and losses[self.best] < MAX_UNANIMOUS_LOSS * losses.mean()
        residuals = minima[totals > 0]
        self.residual = _get_median(residuals) if len(residuals) else np.inf  # Of a typical match.

    def match_regions(self) -> IndexArray:
        """Return the displacement of each region."""
        count, (row, column) = len(self._bounds), divmod(self.best, self._width)
        global_costs = self._compute_costs(np.arange(count), slice(row, row + 1))[:, column]
        searched = np.flatnonzero(global_costs > MIN_SEARCHED_COST * self._noise)
        squares = ((self.displacements - self.displacements[self.best]) ** 2).sum(axis=1)
        penalties = np.where(squares, MIN_COST_RATIO * (1 + DISTANCE_PENALTY * squares), 1)
        choices = np.full(count, self.best)
        for chunk in np.split(searched, range(CHUNK_SIZE, len(searched), CHUNK_SIZE)):
            costs = self._compute_costs(chunk) + self._noise
            choices[chunk] = (costs * penalties.astype(np.float32)).argmin(axis=1)
        return self.displacements[choices]


def _get_median(values: FloatArray) -> float:
    return float(np.sort(values)[len(values) // 2])  # `np.median` takes ten times as long.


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
        matcher = _Matcher(
            grid.astype(np.int32, order="C"),
            COARSE_GRID_SIZE**2,
            _pool_frame(previous_frame),
            pooled,
        )
        offset[-2:] = POOL_SIZE * matcher.displacements[matcher.best, -2:]
    return offset


def _pad_frame(frame: FloatArray, shift: list[int], shape: tuple[int, ...]) -> FloatArray:
    """Return `frame` moved by `shift` into an array of `shape`, which is NaN elsewhere."""
    padded, sources, targets = np.full(shape, np.nan, np.float32), [], []
    for offset, size, padded_size in zip(shift, frame.shape, shape, strict=True):
        start = max(offset, 0)
        stop = max(start, min(offset + size, padded_size))
        sources.append(slice(start - offset, stop - offset))
        targets.append(slice(start, stop))
    padded[*targets] = frame[*sources]
    return padded


def estimate_motion(
    labels: LabelArray, count: int, previous_frame: FloatArray, frame: FloatArray
) -> tuple[IndexArray, IndexArray]:
    """Return the global displacement, (ndim,), and that of each region, (count, ndim), in pixels.

    `labels` segment `previous_frame`. Both frames are single float32 channels, NaN on no-data.
    """
    previous_frame, labels = (
        np.ascontiguousarray(previous_frame),
        np.require(labels, np.int32, ["C", "W"]),
    )
    matcher = _Matcher(labels, count, previous_frame, frame)
    if not matcher.is_unanimous:
        offset = _estimate_coarse_shift(previous_frame, frame)
        if np.abs(offset).max() >= SEARCH_RADIUS[labels.ndim][-1]:
            distant = _Matcher(labels, count, previous_frame, frame, offset)
            matcher = distant if distant.residual < matcher.residual else matcher
    return matcher.displacements[matcher.best], matcher.match_regions()
