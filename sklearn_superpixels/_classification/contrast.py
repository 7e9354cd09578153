"""Similarity of adjacent superpixels, which weights the edges of the region graph."""

import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from .._core.hashing import Hasher
from .._core.segmentation import Segmentation, make_region_map
from .._core.sources import get_extra_channels, get_source, read_source_pixels, restrict_to_labels
from .._feature_extraction.bands import measure_means
from .._feature_extraction.base import compute_column_means
from .._utils.arrays import FloatArray, IndexArray

EDGE_SENSITIVITY = 2.0
MAX_DIMENSIONS = 12
MAX_SAMPLES = 20_000  # Of regions and of edges, for the covariance matrices.
SHRINKAGE = 3e-3  # Added to the neighbor covariance, as a fraction of its mean eigenvalue.
MIN_SIMILARITY = 1e-4  # Keeps the graph connected and its Laplacian well conditioned.


class ImageGraph(NamedTuple):
    """The region graph of one image."""

    adjacency: sparse.csr_array  # Border sizes.
    means: FloatArray  # (n_regions, n_channels): the band means, in any units.
    areas: FloatArray | None = None


# By the id of a live Segmentation: its digest, and its graph.
_precomputed_graphs: dict[int, tuple[str, ImageGraph]] = {}


def get_precomputed_graph(segmentation: Segmentation, table: FloatArray) -> ImageGraph:
    """Return the graph beside a precomputed `table`, measured once while the segmentation lives.

    Labels without an image use the rows of `table` in place of means.
    """
    key, digest = id(segmentation), Hasher(reads_files=True).compute_digest(segmentation)
    has_image = get_source(segmentation).image is not None
    if key not in _precomputed_graphs:
        weakref.finalize(segmentation, _precomputed_graphs.pop, key, None)
    if _precomputed_graphs.get(key, ("",))[0] != digest:
        _precomputed_graphs[key] = digest, measure_graph(segmentation, with_means=has_image)
    graph = _precomputed_graphs[key][1]
    return graph if has_image else graph._replace(means=table)


def measure_graph(segmentation: Segmentation, with_means: bool = True) -> ImageGraph:
    regions = make_region_map(segmentation)
    if not with_means:
        return ImageGraph(regions.adjacency, np.empty(0), regions.areas.copy())
    pixels = restrict_to_labels(segmentation, read_source_pixels(segmentation))
    means = measure_means(regions, pixels, get_extra_channels(segmentation))
    return ImageGraph(regions.adjacency, means, regions.areas.copy())


def subsample[T: np.generic](rows: NDArray[T]) -> NDArray[T]:
    """Return at most `MAX_SAMPLES` evenly spaced rows."""
    return rows[:: 1 + len(rows) // MAX_SAMPLES]


def _embed_means(means: FloatArray, first: IndexArray, second: IndexArray) -> FloatArray:
    """Project `means` on the directions that vary most relative to the change across edges.

    This is the maximum noise fraction transform, with neighbor differences as the noise.
    """
    means = np.where(np.isnan(means), compute_column_means(means), means)
    low, median, high = np.quantile(subsample(means), [0.02, 0.5, 0.98], axis=0)
    widths = np.where(high > low, high - low, np.ptp(means, axis=0))
    values = np.arcsinh((means - median) / np.where(widths > 0, widths, 1))  # Compresses outliers.
    samples = subsample(values) - subsample(values).mean(axis=0)
    differences = values[subsample(first)] - values[subsample(second)]
    noise = differences.T @ differences
    noise += np.eye(len(noise)) * (SHRINKAGE * np.trace(noise) / len(noise) or 1.0)
    vectors = linalg.eigh(samples.T @ samples, noise)[1][:, -MAX_DIMENSIONS:]
    return np.asarray(values @ vectors)


def compute_similarities(graph: ImageGraph, sensitivity: float = EDGE_SENSITIVITY) -> FloatArray:
    """Return ``exp(-sensitivity * contrast)`` for each stored entry of the adjacency matrix.

    Contrast is the squared distance between the band means, relative to the typical distance in
    the image and around the two regions, so that its median is about 1.
    """
    adjacency = graph.adjacency
    if adjacency.nnz == 0:
        return np.empty(0)
    degrees = np.diff(adjacency.indptr)
    first, second = np.arange(len(degrees)).repeat(degrees), adjacency.indices
    contrast = np.zeros(adjacency.nnz)
    for coordinate in _embed_means(graph.means, first, second).T.copy():
        contrast += np.square(coordinate.repeat(degrees) - coordinate[second])
    contrast /= max(np.median(subsample(contrast)), 1e-3 * contrast.mean()) or 1.0
    mean_logs = np.bincount(first, np.log(contrast + 0.01), len(degrees)) / np.maximum(degrees, 1)
    contrast /= np.exp((mean_logs[first] + mean_logs[second]) / 4)
    return np.asarray(np.maximum(np.exp(-sensitivity * contrast), MIN_SIMILARITY))
