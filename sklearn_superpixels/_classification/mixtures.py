"""Classes that are mixtures, such as tissues that differ only in the density of their nuclei.

A superpixel's own color then says little about its class, and the mean over an area around it
does. Nor do the borders of such classes show as contrast.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from .._core.regions import make_transition_matrix
from .._utils.arrays import FloatArray, IndexArray
from .contrast import subsample

N_STEPS = 2  # Of the random walk that defines the area.
MAX_ROWS, MAX_BANDS = 512, 12
N_VOTES = 5
# The area must remove this fraction of the errors, which must be a significant number.
MIN_ERROR_REDUCTION, MIN_GAIN, MIN_Z_SCORE = 0.35, 0.1, 1.7
MIN_ROUGHNESS, MIN_INNER_BORDERS = 0.9, 8  # Rougher borders say nothing about the classes.
MIN_AVERAGED_ROWS = 18  # Per annotation. With fewer, an area would reach far beyond it.
MIXED_LINK_GAIN, ROUGH_LINK_GAIN = 10.0, 100.0


def compute_area_means(
    values: FloatArray, borders: sparse.csr_array, areas: FloatArray
) -> FloatArray:
    """Average the rows of `values` over each superpixel's surroundings, by area."""
    transition = make_transition_matrix(borders).astype(np.float32)
    sums = np.column_stack([values * areas[:, None], areas]).astype(np.float32)
    for _ in range(N_STEPS):
        sums = transition @ sums
    return sums[:, :-1] / sums[:, -1:]


def _select_inner_borders(
    borders: sparse.csr_array, rows: IndexArray, classes: IndexArray
) -> sparse.coo_array:
    """Return the borders between labeled `rows` of one class, indexed like `rows`."""
    inner = borders[rows][:, rows].tocoo()
    inner.data = inner.data * (classes[inner.row] == classes[inner.col])
    inner.eliminate_zeros()
    return inner


def _compute_roughness(bands: FloatArray, borders: sparse.coo_array) -> float:
    """Return Geary's C of standardized `bands`: 1 if neighbors differ as much as any two rows."""
    first, second, sizes = map(subsample, (borders.row, borders.col, borders.data))
    return float(
        np.average(np.square(bands[first] - bands[second]).mean(axis=1), weights=sizes) / 2
    )


def _find_errors(points: FloatArray, classes: IndexArray, groups: IndexArray) -> FloatArray:
    """Return 1 where a balanced vote of the nearest rows in other groups misses a row's class."""
    distances = cdist(points, points, "sqeuclidean") + 1e-9
    distances[groups[:, None] == groups] = np.inf
    nearest = distances.argpartition(min(N_VOTES, len(points)) - 1)[:, :N_VOTES]
    weights = np.take_along_axis(distances, nearest, 1) * np.bincount(classes)[classes[nearest]]
    votes = np.zeros((len(points), classes.max() + 1))
    np.add.at(votes, (np.arange(len(points))[:, None], classes[nearest]), 1 / weights)
    return np.asarray(votes.argmax(axis=1) != classes, float)


def _standardize_bands(means: Sequence[FloatArray]) -> FloatArray:
    count = min(each.shape[1] for each in means)
    bands = np.ma.masked_invalid(np.vstack([m[:, : count : 1 + count // MAX_BANDS] for m in means]))
    return np.asarray(np.ma.filled((bands - bands.mean(axis=0)) / bands.std(axis=0), 0))


def _are_area_means_better(
    bands: FloatArray,
    borders: sparse.csr_array,
    areas: FloatArray,
    rows: IndexArray,
    classes: IndexArray,
    groups: IndexArray,
) -> bool:
    """Return whether area means classify held-out `groups` much better than `bands` do."""
    parts = [np.flatnonzero(classes == each) for each in np.unique(classes)]
    kept = np.concatenate([part[:: 1 + len(part) * len(parts) // MAX_ROWS] for part in parts])
    rows, classes, groups = rows[kept], classes[kept], groups[kept]
    group_counts = np.bincount(classes[np.unique(groups, return_index=True)[1]])
    if np.count_nonzero(group_counts > 1) < 2:
        return False
    weights = (group_counts[classes] > 1) / np.bincount(classes)[classes]
    weights /= weights.sum()
    errors = weights * _find_errors(bands[rows], classes, groups)
    area_means = compute_area_means(bands, borders, areas)[rows]
    gains = errors - weights * _find_errors(area_means, classes, groups)
    bounds = MIN_GAIN, MIN_ERROR_REDUCTION * errors.sum(), MIN_Z_SCORE * np.linalg.norm(gains)
    return bool(gains.sum() > np.max(bounds))


def adapt_to_mixtures(
    means: Sequence[FloatArray],
    borders: sparse.csr_array,
    areas: FloatArray,
    rows: IndexArray,
    classes: IndexArray,
) -> tuple[float, bool]:
    """Return the factor on links for the labeled `rows`, and whether to use area means."""
    bands, inner = _standardize_bands(means), _select_inner_borders(borders, rows, classes)
    group_count, groups = csgraph.connected_components(inner, directed=False)
    if (
        inner.nnz >= 2 * MIN_INNER_BORDERS
        and _compute_roughness(bands[rows], inner) > MIN_ROUGHNESS
        and _compute_roughness(bands, borders.tocoo()) > MIN_ROUGHNESS
    ):
        return ROUGH_LINK_GAIN, len(rows) >= MIN_AVERAGED_ROWS * group_count
    is_mixed = _are_area_means_better(bands, borders, areas, rows, classes, groups)
    return MIXED_LINK_GAIN if is_mixed else 1.0, is_mixed
