"""Links from superpixels to the most similar labeled ones, in time linear in their number."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from .._core.regions import make_transition_matrix
from .._feature_extraction.base import compute_column_means
from .._utils.arrays import FloatArray, IndexArray
from .._utils.parallel import count_threads
from .contrast import subsample

MAX_REFERENCES = 4096
MAX_DIMENSIONS = 16
MAX_Z_SCORE = 5.0
MIN_NOISE = 0.01  # Added to a standardized column's variance between neighbors.
CHUNK_ROWS = 1 << 15
SEARCH_TOLERANCE = 3.0  # KDTree's `eps`: neighbors are about 3% further than the exact ones.
CONTEXT_STEPS = 2  # Of the random walk over which the neighborhood is averaged.
DISTANCE_POWER = 8  # Link weights are inversely proportional to this power of the distance.


class Embedding(NamedTuple):
    """Maps feature rows to points whose Euclidean distance measures similarity."""

    center: FloatArray  # (n_features,)
    scale: FloatArray  # (n_features,)
    matrix: FloatArray  # (n_features, n_dimensions)

    def standardize(self, table: FloatArray) -> FloatArray:
        """Return bounded z-scores; a missing feature is average."""
        scores = np.clip((table - self.center) / self.scale, -MAX_Z_SCORE, MAX_Z_SCORE)
        return np.where(np.isnan(scores), 0, scores)

    def transform(self, table: FloatArray, graph: sparse.csr_array) -> FloatArray:
        """Return each row's projection, followed by its mean over the neighborhood in `graph`."""
        if table.shape[1] != len(self.center):
            raise ValueError(
                f"The table has {table.shape[1]} columns, but {len(self.center)} in fit."
            )
        points = np.empty((len(table), self.matrix.shape[1]), np.float32)
        for start in range(0, len(table), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            points[chunk] = self.standardize(table[chunk]) @ self.matrix
        context, transition = points, make_transition_matrix(graph).astype(np.float32)
        for _ in range(CONTEXT_STEPS):
            context = transition @ context
        return np.hstack([points, context])


def fit_embedding(table: FloatArray, graph: sparse.csr_array) -> Embedding:
    """Fit the leading principal components of the standardized columns, ignoring outliers.

    A column that changes little between similar neighbors in `graph` gets more weight.
    """
    samples = subsample(table).astype(np.float64)
    samples = np.where(np.isnan(samples), compute_column_means(samples), samples)
    bounds = np.quantile(samples, [0.001, 0.999], axis=0, method="nearest")
    samples = np.clip(samples, *np.where(bounds[0] < bounds[1], bounds, [[-np.inf], [np.inf]]))
    center, std = samples.mean(axis=0), samples.std(axis=0)
    embedding = Embedding(center, np.where(std > 1e-6 * np.abs(center), std, np.inf), np.empty(0))
    first, second = map(subsample, graph.tocoo().coords)
    steps = embedding.standardize(table[first]) - embedding.standardize(table[second])
    similarities = subsample(graph.data)
    noise = similarities @ np.square(steps) / (2 * similarities.sum() or 1)
    weights = 1 / np.sqrt(noise + MIN_NOISE)
    scores = embedding.standardize(samples) * weights
    vectors = np.linalg.eigh(scores.T @ scores).eigenvectors
    return embedding._replace(matrix=weights[:, None] * vectors[:, -MAX_DIMENSIONS:])


def select_references(probabilities: FloatArray) -> IndexArray:
    """Return about `MAX_REFERENCES` rows or fewer, evenly spaced, with some of every class."""
    if len(probabilities) <= MAX_REFERENCES:
        return np.arange(len(probabilities))
    classes, selected = probabilities.argmax(axis=1), [probabilities.argmax(axis=0)]
    for index in range(probabilities.shape[1]):
        rows = np.flatnonzero(classes == index)
        count = min(len(rows), max(32, MAX_REFERENCES * len(rows) // len(classes)))
        selected.append(rows[np.linspace(0, len(rows) - 1, count).astype(np.intp)])
    return np.unique(np.concatenate(selected))


class Links(NamedTuple):
    """The result of linking points to references."""

    probabilities: FloatArray  # (n_points, n_classes): the weighted mean over each point's links.
    identical_rows: IndexArray  # The points that coincide with exactly one reference.
    identical_references: IndexArray


def find_links(
    points: FloatArray,
    references: FloatArray,
    reference_probabilities: FloatArray,
    n_neighbors: int,
    n_jobs: int | None,
) -> Links:
    """Link each of `points` to `n_neighbors` approximately nearest references."""
    ranks = np.arange(min(max(n_neighbors, 2), len(references))) + 1
    tree, thread_count = KDTree(references), count_threads(n_jobs)
    probabilities = np.empty((len(points), reference_probabilities.shape[1]), np.float32)
    matches = np.empty(len(points), np.intp)
    for start in range(0, len(points), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        distances, indices = tree.query(
            points[chunk], ranks, SEARCH_TOLERANCE, workers=thread_count
        )
        squares = np.square(distances) + 1e-6
        match_counts = np.count_nonzero(squares < 2e-6, axis=1)
        matches[chunk] = np.where(match_counts == 1, indices[:, 0], -1)
        squares, indices = squares[:, :n_neighbors], indices[:, :n_neighbors]
        weights = (squares[:, :1] / squares) ** (DISTANCE_POWER / 2)
        weights /= weights.sum(axis=1, keepdims=True)
        offsets = np.arange(len(weights) + 1) * weights.shape[1]
        shape = (len(weights), len(references))
        links = sparse.csr_array((weights.ravel(), indices.ravel(), offsets), shape)
        probabilities[chunk] = links @ reference_probabilities
    rows = np.flatnonzero(matches >= 0)
    return Links(probabilities, rows, matches[rows])
