"""Values for the bands that a pixel lacks, so that the engine sees complete vectors.

Bands are filled in order of completeness. A missing value is a linear prediction from the most
correlated complete bands, plus a smooth interpolation of the prediction's error on the boundary
of the gap. The prediction keeps real edges inside a gap, and the interpolation keeps the outline of
the gap from becoming an edge. Scattered gaps, which have no interior, need no such interpolation
and are filled for all bands at once.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._utils.arrays import FloatArray, ImageArray, IndexArray, MaskArray
from .small_gaps import fill_small_gaps, find_gaps

_N_SAMPLES = 1024
_SAMPLE_POSITIONS = np.sort(np.arange(_N_SAMPLES) * (math.sqrt(5) - 1) / 2 % 1)
_CELL_SHAPE = (1, 4, 4)  # The resolution of the interpolation inside a gap.
_CHUNK_SIZE = 4096
_N_PREDICTORS = 2
_MIN_CORRELATION = 0.3
_N_FALLBACK_PREDICTORS = 4  # Of a scattered gap, whose pixel may lack the best one too.
_MAX_SCATTERED_CLUSTERING = 0.5  # The fraction of gaps whose next pixel lacks the same band.
_N_SCATTERED_PASSES = 3
_RIDGE = 0.02  # On the correlation matrix.


def _take_alternate(array: FloatArray, axis: int, start: int) -> FloatArray:
    return array[(*[slice(None)] * axis, slice(start, None, 2))]


def _halve(array: FloatArray) -> FloatArray:
    """Sum over blocks of 2 along each axis."""
    for axis in range(array.ndim):
        odd = _take_alternate(array, axis, 1)
        array = _take_alternate(array, axis, 0).copy()
        array[tuple(map(slice, odd.shape))] += odd
    return array


def _double(array: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Upsample by 2 to `shape`, with linear interpolation."""
    for axis, size in enumerate(shape):
        if size > 1:
            nearest = np.arange(size) // 2
            second = np.clip(nearest + np.arange(size) % 2 * 2 - 1, 0, nearest[-1])
            array = 0.75 * array.take(nearest, axis) + 0.25 * array.take(second, axis)
    return array


def _interpolate(sums: FloatArray, counts: FloatArray) -> FloatArray:
    """Return ``sums / counts``, with empty cells taken from coarser levels (push-pull)."""
    if counts.all():
        return sums / counts
    means = _double(_interpolate(_halve(sums), _halve(counts)), sums.shape)
    return np.divide(sums, counts, out=means, where=counts > 0)


def _interpolate_points(
    values: FloatArray, sources: IndexArray, targets: IndexArray, shape: tuple[int, ...]
) -> FloatArray:
    """Interpolate from the flat indices `sources` to `targets`, on cells of their bounding box."""
    cells: list[IndexArray] = []
    indices = np.concatenate([sources, targets]).astype(np.uint32)  # 32-bit division is faster.
    for size, cell_size in zip(shape[::-1], _CELL_SHAPE[::-1], strict=True):
        indices, coordinates = indices // size, indices % size // cell_size
        cells.insert(0, coordinates - coordinates.min())
    grid_shape = tuple(int(axis.max()) + 1 for axis in cells)
    flat_cells = (cells[0] * grid_shape[1] + cells[1]) * grid_shape[2] + cells[2]
    source_cells, target_cells = np.split(flat_cells, [len(sources)])
    sums = np.bincount(source_cells, values, math.prod(grid_shape)).reshape(grid_shape)
    counts = np.bincount(source_cells, None, math.prod(grid_shape)).reshape(grid_shape)
    return _interpolate(sums, counts.astype(np.float64)).ravel()[target_cells]


def _select_evenly[T: np.generic](items: NDArray[T]) -> NDArray[T]:
    return (
        items
        if len(items) <= _N_SAMPLES
        else items[(_SAMPLE_POSITIONS * len(items)).astype(np.intp)]
    )


def _find_central_range(samples: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the 1st and the 99th percentile along the last axis."""
    ordered, margin = np.sort(samples), samples.shape[-1] // 100
    return ordered[..., margin, None], ordered[..., -1 - margin, None]


def _clip_outliers(values: FloatArray, tolerance: float = 0.0) -> FloatArray:
    """Clip `values` at `tolerance` times the width of their central range beyond that range."""
    low, high = _find_central_range(_select_evenly(values.T).T)
    return np.clip(values, low - tolerance * (high - low), high + tolerance * (high - low))


def _standardize(samples: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Center each row and scale it to unit length; also return the lengths."""
    centered = samples - samples.mean(axis=-1, keepdims=True)
    norms = np.linalg.norm(centered, axis=-1)
    return centered / np.where(norms > 0, norms, 1)[..., None], norms


class _BandSamples:
    """The bands that are complete so far, at a sample of the valid pixels."""

    def __init__(self, rows: ImageArray, indices: IndexArray, complete_bands: IndexArray) -> None:
        self.rows, self.indices = rows, indices
        self.values = np.zeros((rows.shape[1], len(indices)))
        self.standardized = np.zeros_like(self.values)
        self.add_bands(complete_bands)

    def add_bands(self, bands: IndexArray) -> None:
        self.values[bands] = _clip_outliers(self.rows[self.indices, bands[:, None]].astype(float))
        self.standardized[bands] = _standardize(self.values[bands])[0]

    def fit_prediction(self, band: int, observed: MaskArray) -> tuple[IndexArray, FloatArray]:
        """Return the complete bands that predict `band` best, and their coefficients."""
        is_known = observed.take(self.indices)
        if np.count_nonzero(is_known) <= 4 * _N_PREDICTORS:
            return np.empty(0, np.intp), np.empty(0)
        known_values = self.rows[self.indices[is_known], band].astype(np.float64)
        target, target_norm = _standardize(_clip_outliers(known_values))
        padded_target = np.zeros(len(is_known))
        padded_target[is_known] = target
        scores = np.abs(self.standardized @ padded_target)
        candidates = np.argsort(-scores, kind="stable")[:_N_PREDICTORS]
        predictors, norms = _standardize(self.values[candidates][:, is_known])
        is_useful = np.abs(predictors @ target) >= _MIN_CORRELATION
        predictors = predictors[is_useful]
        gram = predictors @ predictors.T + _RIDGE * np.eye(len(predictors))
        slopes = np.linalg.solve(gram, predictors @ target) * target_norm / norms[is_useful]
        return candidates[is_useful], slopes


def _combine_bands(
    rows: ImageArray, indices: IndexArray, bands: IndexArray, weights: FloatArray
) -> FloatArray:
    """Return the weighted sum of `bands` at the pixels `indices`."""
    sums = np.zeros(len(indices))
    for start in range(0, len(indices), _CHUNK_SIZE):  # Later bands then hit the CPU's cache.
        chunk = slice(start, start + _CHUNK_SIZE)
        offsets = indices[chunk] * rows.shape[1]
        for band, weight in zip(bands, weights, strict=True):
            sums[chunk] += weight * rows.reshape(-1)[band:].take(offsets)
    return sums


def _find_observed_neighbors(
    gaps: IndexArray, observed: MaskArray
) -> tuple[IndexArray, IndexArray]:
    """Return each pair of a position in `gaps` and an observed pixel that shares a face with it."""
    neighbors, is_usable, stride, quotients = [], [], 1, gaps.astype(np.uint32)
    for size in observed.shape[::-1]:
        quotients, coordinates = quotients // size, quotients % size
        for step, edge in ((-stride, 0), (stride, size - 1)) if size > 1 else ():
            neighbors.append(gaps + step)
            is_usable.append(observed.take(neighbors[-1], mode="clip") & (coordinates != edge))
        stride *= size
    pairs = np.flatnonzero(np.stack(is_usable, axis=1))
    return pairs // len(neighbors), np.stack(neighbors, axis=1).take(pairs)


def _estimate_band(
    samples: _BandSamples, band: int, gaps: IndexArray, observed: MaskArray
) -> FloatArray:
    """Estimate `band` at the flat indices `gaps`, from the pixels where it is `observed`."""
    rows = samples.rows
    predictors, slopes = samples.fit_prediction(band, observed)
    positions, sources = _find_observed_neighbors(gaps, observed)
    if len(sources) == 0:  # No-data separates all gaps from the observed pixels.
        sources = _select_evenly(np.flatnonzero(observed))
    source_errors = _combine_bands(rows, sources, np.r_[band, predictors], np.r_[1.0, -slopes])
    source_errors = _clip_outliers(source_errors, tolerance=3)  # A hot pixel must not spread.

    counts = np.bincount(positions, minlength=len(gaps))
    errors = np.bincount(positions, source_errors[: len(positions)], len(gaps)) / np.maximum(
        counts, 1
    )
    if (is_interior := counts == 0).any():
        on_boundary = (errors[~is_interior], gaps[~is_interior])
        seed_errors, seeds = on_boundary if len(positions) else (source_errors, sources)
        errors[is_interior] = _interpolate_points(
            seed_errors, seeds, gaps[is_interior], observed.shape
        )
    known = np.r_[samples.indices[observed.take(samples.indices)], _select_evenly(sources)]
    known_values = rows[known, band]
    estimates = _combine_bands(rows, gaps, predictors, slopes) + errors
    return np.asarray(np.clip(estimates, known_values.min(), known_values.max()))


def _split_by_band(missing: MaskArray) -> list[IndexArray]:
    """Return, for each band, the flat indices of the pixels that lack it."""
    n_bands = missing.shape[3]
    if np.count_nonzero(missing) > missing.size // 32:
        return [np.flatnonzero(gaps) for gaps in np.ascontiguousarray(np.moveaxis(missing, 3, 0))]
    pixels, bands = np.divmod(np.flatnonzero(missing), n_bands)
    order = np.argsort(bands.astype(np.min_scalar_type(n_bands)), kind="stable")
    return np.split(pixels[order], np.cumsum(np.bincount(bands, minlength=n_bands))[:-1])


def _fit_single_predictors(
    samples: FloatArray, is_missing: MaskArray
) -> tuple[IndexArray, FloatArray]:
    """Return the most correlated bands for each band of `samples` (bands, count), and slopes."""
    is_known = ~is_missing
    means = samples.sum(axis=1, where=is_known) / np.maximum(is_known.sum(axis=1), 1)
    clipped = _clip_outliers(np.where(is_known, samples, means[:, None]))
    standardized, norms = _standardize(clipped)
    weights = is_known.astype(np.float64)
    squares = np.square(standardized) @ weights.T  # Of band i, where band j is known.
    correlations = standardized @ standardized.T / np.maximum(np.sqrt(squares * squares.T), 1e-30)
    np.fill_diagonal(correlations, 0)
    predictors = np.argsort(-np.abs(correlations), kind="stable")[:, :_N_FALLBACK_PREDICTORS]
    best = np.take_along_axis(correlations, predictors, axis=1)
    is_useful = np.abs(best) >= _MIN_CORRELATION
    slopes = is_useful * best * norms[:, None] / np.where(is_useful, norms[predictors], 1)
    return np.ascontiguousarray(predictors), slopes


def _round_to_dtype(estimates: FloatArray, dtype: np.dtype[Any]) -> FloatArray:
    """Return the nearest values that `dtype` can hold, still as floats."""
    if dtype.kind == "f":
        return estimates
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.rint(estimates).clip(low, high)


def _fill_scattered_gaps(
    filled: ImageArray, missing: MaskArray, valid: MaskArray
) -> MaskArray | None:
    """Fill the gaps in place if most are scattered. Returns those that remain, if any."""
    n_bands, gaps = missing.shape[3], find_gaps(missing)
    sampled = _select_evenly(gaps)
    steps = n_bands * np.array([[1], [missing.shape[2]]])  # To the next column and row.
    if missing.take(sampled + steps, mode="wrap").mean(axis=1).max() > _MAX_SCATTERED_CLUSTERING:
        return missing
    indices = _select_evenly(np.flatnonzero(valid))
    predictors, slopes = _fit_single_predictors(
        filled.reshape(-1, n_bands)[indices].T.astype(np.float64),
        missing.reshape(-1, n_bands)[indices].T,
    )
    floats = filled.astype(np.result_type(filled, np.float32), copy=False)
    for index in range(_N_SCATTERED_PASSES):
        remaining = gaps.copy()
        fill_small_gaps(floats, missing, valid, remaining, predictors, slopes)
        is_filled = remaining < 0
        if floats is not filled:
            estimates = floats.take(gaps[is_filled])
            filled.put(gaps[is_filled], _round_to_dtype(estimates, filled.dtype))
        if is_filled.all():
            return None
        missing = missing if index else missing.copy()
        missing.put(gaps[is_filled], False)
        gaps = gaps[~is_filled]
    return missing


def fill_missing_bands(
    values: ImageArray, missing: MaskArray, valid: MaskArray | None
) -> ImageArray:
    """Return a copy of `values` (depth, height, width, bands) with estimates where `missing`.

    `missing` is false outside `valid`. A band that is missing everywhere is filled with 0.
    """
    filled = np.array(values, order="C")
    rows = filled.reshape(-1, values.shape[3])
    valid = np.ones(values.shape[:3], bool) if valid is None else valid
    remaining = _fill_scattered_gaps(
        filled, np.require(missing, requirements=["C", "W"]), np.array(valid, order="C")
    )
    if remaining is None:
        return filled
    gaps_of_band = _split_by_band(remaining)
    gap_counts = np.array([len(gaps) for gaps in gaps_of_band])
    order, n_complete = np.argsort(gap_counts, kind="stable"), np.count_nonzero(gap_counts == 0)
    samples = _BandSamples(rows, _select_evenly(np.flatnonzero(valid)), order[:n_complete])
    for band in order[n_complete:]:
        gaps, observed = gaps_of_band[band], valid.copy()
        observed.put(gaps, False)
        if not observed.any():
            rows[gaps, band] = 0
            continue
        estimates = _estimate_band(samples, band, gaps, observed)
        rows[gaps, band] = _round_to_dtype(estimates, values.dtype)
        samples.add_bands(np.array([band]))
    return filled
