"""A graph of superpixels for each image, as graph networks take it."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.base import TransformerMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from .._core.containers import set_public_module
from .._core.segmentation import Segmentation, make_region_map
from .._core.sources import get_source, read_source_pixels, restrict_to_labels
from .._engine import FeaturePlanes, RunLengthLabels
from .._utils.arrays import FloatArray, IndexArray, ObjectArray
from .._utils.parallel import map_images
from .._utils.validation import check_int
from .base import (
    Batch,
    TableEstimator,
    as_dense,
    compute_column_means,
    get_column_names,
    split_rows,
)
from .value_range import compute_nominal_range


def _find_nearest_neighbors(positions: FloatArray, n_neighbors: int) -> IndexArray:
    """Return the edges (2, n_edges) from the nearest other nodes to each node."""
    count = len(positions)
    if (n_neighbors := min(n_neighbors, count - 1)) < 1:
        return np.empty((2, 0), np.int64)
    _, neighbors = KDTree(positions).query(positions, n_neighbors + 1)
    is_other = neighbors != np.arange(count)[:, None]
    is_other[is_other.all(axis=1), -1] = False  # Coincident centers displaced the node itself.
    return np.array([neighbors[is_other], np.arange(count).repeat(n_neighbors)], np.int64)


def _measure_colors(segmentation: Segmentation, regions: RunLengthLabels) -> FloatArray:
    """Return each region's mean CIELAB color, or its band means with the range at 0..100."""
    pixels = restrict_to_labels(segmentation, read_source_pixels(segmentation))
    convert2lab = get_source(segmentation).convert2lab and pixels.n_channels in (1, 3)
    value_range = compute_nominal_range(pixels, joint=convert2lab)
    planes = FeaturePlanes.from_pixels(pixels, convert2lab, value_range)
    return regions.compute_statistics(planes).mean


def _compute_distances(points: FloatArray, edges: IndexArray) -> FloatArray:
    squares = np.zeros(edges.shape[1])
    for coordinate in points.T:
        squares += np.square(coordinate[edges[0]] - coordinate[edges[1]])
    return np.sqrt(squares)


@set_public_module
class SuperpixelGraph(TransformerMixin, TableEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn each image into a graph with a node for each superpixel.

    Each graph is a ``Bunch`` of the arrays that ``torch_geometric.data.Data`` takes:

    - ``x``: float32 (n_nodes, n_features). A missing feature is replaced by its training mean.
    - ``pos``: float32 (n_nodes, ndim). Centers in axis order, in the units of `spacing`.
    - ``edge_index``: int64 (2, n_edges). The source and the target of each edge.
    - ``edge_attr``: float32 (n_edges, 3). The border length, which is 0 without contact; the
      contrast, as the distance between mean colors; and the distance between the centers.

    Parameters
    ----------
    features : transformer or "precomputed", optional
        Returns the node features; by default ``SuperpixelFeatures()``. With "precomputed", `X`
        holds pairs (segmentation, table).
    n_neighbors : int, optional
        If given, each node receives an edge from this many nodes with the nearest centers. By
        default, adjacent superpixels have an edge in each direction.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    features_ : transformer
        The fitted clone of `features`.
    fill_values_ : ndarray of shape (n_features,)
        The mean of each feature over the training superpixels.

    See Also
    --------
    sklearn_superpixels.graph.adjacency : The border lengths as a sparse matrix.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_superpixels import CASSegmenter, SuperpixelGraph
    >>> steps = make_pipeline(CASSegmenter(100), SuperpixelGraph(n_neighbors=8))
    >>> graph = steps.fit_transform(load_sample_images().images)[0]
    >>> {name: array.shape for name, array in graph.items()}
    {'x': (100, 145), 'pos': (100, 2), 'edge_index': (2, 800), 'edge_attr': (800, 3)}
    """

    def __init__(
        self,
        features: Any = None,
        n_neighbors: int | None = None,
        *,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.n_neighbors = n_neighbors
        self.n_jobs = n_jobs
        self.verbose = verbose

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: the output is a list of graphs.

        Parameters
        ----------
        transform : str, optional
            Ignored.

        Returns
        -------
        self
        """
        return self

    def _make_graph(self, segmentation: Segmentation, rows: FloatArray) -> Bunch:
        regions = make_region_map(segmentation)
        adjacency: sparse.csr_array = regions.adjacency
        positions = segmentation.centers * regions.spacing
        edges: IndexArray
        if self.n_neighbors is None:
            sources = np.arange(len(rows)).repeat(np.diff(adjacency.indptr))
            edges, borders = np.array([sources, adjacency.indices], np.int64), adjacency.data
        else:
            edges = _find_nearest_neighbors(positions, self.n_neighbors)
            borders = adjacency[edges[0], edges[1]] if edges.size else np.empty(0)
        x = np.where(np.isnan(rows), self.fill_values_, rows)
        has_image = get_source(segmentation).image is not None
        colors = _measure_colors(segmentation, regions) if has_image else x
        attributes = [borders, *(_compute_distances(each, edges) for each in (colors, positions))]
        return Bunch(
            x=x.astype(np.float32, order="C"),
            pos=positions.astype(np.float32),
            edge_index=edges,
            edge_attr=np.stack(attributes, axis=1, dtype=np.float32),
        )

    def _make_graphs(self, table: FloatArray, batch: Batch) -> list[Bunch]:
        tables = [rows for _, rows in split_rows(table, batch.segmentations)]
        return map_images(self._make_graph, batch.segmentations, tables, n_jobs=self.n_jobs)

    def _fit_features(self, batch: Batch) -> FloatArray:
        if self.n_neighbors is not None:
            check_int(self.n_neighbors, "n_neighbors", 1)
        table = as_dense(self._fit_table(batch))
        self._table_columns = [*getattr(batch.table, "columns", ())]
        self.fill_values_ = compute_column_means(table)
        return table

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the node features.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self._fit_features(self._read_batch(X))
        return self

    def transform(self, X: Any) -> list[Bunch]:
        """Compute the graph of each image. Node i is label i.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.

        Returns
        -------
        list of Bunch
        """
        check_is_fitted(self, "fill_values_")
        batch = self._read_batch(X)
        return self._make_graphs(as_dense(self._compute_table(batch)), batch)

    def fit_transform(self, X: Any, y: Any = None) -> list[Bunch]:
        """Return ``fit(X).transform(X)``, computing the features once.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : None
            Ignored.

        Returns
        -------
        list of Bunch
        """
        batch = self._read_batch(X)
        return self._make_graphs(self._fit_features(batch), batch)

    def get_feature_names_out(self, input_features: Any = None) -> ObjectArray:
        """Return the names of the columns of each graph's ``x``.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self, "fill_values_")
        names = getattr(self, "_table_columns", None)
        return get_column_names(self.features_, names, len(self.fill_values_))
