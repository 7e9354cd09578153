"""Semi-supervised labeling of superpixels over their region graph."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._core.containers import set_public_module
from .._feature_extraction.base import Batch, as_dense
from .._utils.arrays import ClassArray, FloatArray, IndexArray, ObjectArray
from .._utils.parallel import map_images
from .._utils.validation import check_int, check_real
from .base import MaskEstimator, TrainingData
from .contrast import EDGE_SENSITIVITY, ImageGraph, compute_similarities
from .harmonic import solve_harmonic
from .links import Embedding, find_links, fit_embedding, select_references
from .mixtures import adapt_to_mixtures, compute_area_means
from .targets import compute_class_fractions

MAX_IMBALANCE = 1.5  # A class counts with at most this multiple of the median class's references.


class BatchGraph(NamedTuple):
    """The region graph of all images."""

    weights: sparse.csr_array  # They fall with the contrast across a border.
    borders: sparse.csr_array
    areas: FloatArray
    means: list[FloatArray]  # The band means of each image.


def _join_matrices(matrices: list[sparse.csr_array]) -> sparse.csr_array:
    return (
        matrices[0] if len(matrices) == 1 else sparse.csr_array(sparse.block_diag(matrices, "csr"))
    )


@set_public_module
class SuperpixelPropagation(MaskEstimator):
    """Spread a few labels over the superpixels of one image or of many.

    Each superpixel's class probabilities are a weighted mean of those of its adjacent superpixels,
    with weights that fall with the contrast across the border, and of the most similar labeled
    superpixels in any image. Labeled superpixels are fixed. With scribbles on some images of a
    batch and None for the others, this is co-segmentation.

    Parameters
    ----------
    features : transformer or "precomputed", optional
        Returns the rows by which similar superpixels are found; by default
        ``SuperpixelFeatures("appearance")``. With "precomputed", `X` holds pairs
        (segmentation, table).
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `y`, and of no-data in predictions. None makes every
        value a class. NaN and masked pixels of `y` are always unlabeled.
    n_neighbors : int, default=10
        The number of similar labeled superpixels to which each superpixel is linked.
    link_weight : float, default=0.3
        The total weight of those links, relative to a border of mean length without contrast.
        Lower values give smoother masks. It is reduced near labeled superpixels.
    edge_sensitivity : float, default=2.0
        A border's weight is its length times ``exp(-edge_sensitivity * contrast)``, where the
        median contrast of an image is about 1.
    n_jobs : int, optional
        The number of images or classes to process in parallel. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes in `y`, sorted.
    features_ : transformer
        The fitted clone of `features`.
    embedding_ : tuple of ndarray
        The map from feature rows to the space in which similarity is measured.
    references_ : ndarray of shape (n_references, n_dimensions)
        The labeled superpixels in that space; a sample of each class if there are many.
    reference_probabilities_ : ndarray of shape (n_references, n_classes)
        The fraction of each one's labeled pixels in each class.
    class_weights_ : ndarray of shape (n_classes,)
        The factors on links that balance the classes.
    link_gain_ : float
        The factor on `link_weight`. It exceeds 1 if the classes are mixtures of superpixels.
    averages_features_ : bool
        Whether features are averaged over a neighborhood, which helps with some mixtures.

    See Also
    --------
    SuperpixelClassifier : Train any classifier, which suits whole masks of many images.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_superpixels import CASSegmenter, SuperpixelPropagation, datasets
    >>> images, masks = datasets.make_scenes(3, random_state=0)
    >>> scribbles = np.full(masks[0].shape, -1)
    >>> scribbles[::16] = masks[0][::16]
    >>> segmentations = CASSegmenter(150).fit_transform(images)
    >>> predicted = SuperpixelPropagation().fit_predict(segmentations, [scribbles, None, None])
    >>> bool((predicted[0] == masks[0]).mean() > 0.95)
    True
    """

    _default_groups = "appearance"

    def __init__(
        self,
        features: Any = None,
        ignore_label: Any = -1,
        *,
        n_neighbors: int = 10,
        link_weight: float = 0.3,
        edge_sensitivity: float = EDGE_SENSITIVITY,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.ignore_label = ignore_label
        self.n_neighbors = n_neighbors
        self.link_weight = link_weight
        self.edge_sensitivity = edge_sensitivity
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        if "classes_" in state:
            state.update(
                link_gain_=1.0,
                averages_features_=False,
                class_weights_=np.ones(len(state["classes_"])),
            )

    def _check_parameters(self) -> None:
        check_int(self.n_neighbors, "n_neighbors", 1)
        check_real(self.link_weight, "link_weight", 0, strict=True)
        check_real(self.edge_sensitivity, "edge_sensitivity", 0)

    def _weight_borders(self, graph: ImageGraph) -> sparse.csr_array:
        weights = graph.adjacency.astype(np.float64)
        if weights.nnz:
            weights.data *= compute_similarities(graph, self.edge_sensitivity) / weights.data.mean()
        return weights

    def _make_graph(self, batch: Batch) -> BatchGraph:
        graphs = self._measure_graphs(batch)
        weights = map_images(self._weight_borders, graphs, n_jobs=self.n_jobs)
        borders = [each.adjacency for each in graphs]
        areas = np.concatenate([np.asarray(each.areas) for each in graphs])
        return BatchGraph(
            _join_matrices(weights), _join_matrices(borders), areas, [each.means for each in graphs]
        )

    def _average_points(self, points: FloatArray, graph: BatchGraph) -> FloatArray:
        if not self.averages_features_:
            return points
        return compute_area_means(points, graph.borders, graph.areas)

    def _fit_references(
        self, data: TrainingData
    ) -> tuple[sparse.csr_array, FloatArray, IndexArray, FloatArray]:
        """Fit, and return the graph, the embedded rows, and the labeled rows with their classes."""
        self._check_parameters()
        graph, table = self._make_graph(data.batch), as_dense(self._fit_table(data.batch))
        classes = np.unique(data.overlaps.classes)
        rows, probabilities = compute_class_fractions(data.overlaps, classes)
        selected = select_references(probabilities)
        embedding = fit_embedding(table, graph.weights)
        points = embedding.transform(table, graph.weights)
        majority = probabilities.argmax(axis=1)
        self.link_gain_, self.averages_features_ = adapt_to_mixtures(
            graph.means, graph.borders, graph.areas, rows, majority
        )
        points = self._average_points(points, graph)
        self.embedding_, self.classes_ = tuple(embedding), classes
        self.references_ = points[rows[selected]]
        self.reference_probabilities_ = probabilities[selected]
        counts = np.maximum(self.reference_probabilities_.sum(axis=0), 1)
        max_count = MAX_IMBALANCE * np.quantile(counts, 0.5, method="lower")
        self.class_weights_ = np.minimum(max_count / counts, 1)
        return graph.weights, points, rows, probabilities

    def _propagate(
        self,
        graph: sparse.csr_array,
        points: FloatArray,
        labels: tuple[IndexArray, FloatArray] | None = None,
    ) -> FloatArray:
        """Return each row's probabilities. Without `labels`, copies of references are fixed."""
        links = find_links(
            points, self.references_, self.reference_probabilities_, self.n_neighbors, self.n_jobs
        )
        rows, probabilities = labels or (
            links.identical_rows,
            self.reference_probabilities_[links.identical_references],
        )
        prior = links.probabilities
        prior *= self.class_weights_  # A class with many references would take most links.
        prior /= prior.sum(axis=1, keepdims=True)
        link_weight = self.link_weight * self.link_gain_
        return solve_harmonic(graph, prior, link_weight, rows, probabilities, self.n_jobs)

    def _predict_scores(self, batch: Batch) -> FloatArray:
        self._check_parameters()
        graph, table = self._make_graph(batch), as_dense(self._compute_table(batch))
        points = Embedding(*self.embedding_).transform(table, graph.weights)
        return self._propagate(graph.weights, self._average_points(points, graph))

    def _predict_classes(self, batch: Batch) -> ClassArray:
        return self.classes_[self._predict_scores(batch).argmax(axis=1)]

    def _fit_predict_classes(self, data: TrainingData) -> ClassArray:
        graph, points, rows, probabilities = self._fit_references(data)
        return self.classes_[self._propagate(graph, points, (rows, probabilities)).argmax(axis=1)]

    def fit(self, X: Any, y: Any) -> Self:
        """Store the labeled superpixels, to which those of any later image are linked.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : sequence of masks, their paths or None
            One for each image, in its spatial shape. None marks an unlabeled image.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `y` has no labeled pixel, or if it is ambiguous which value marks unlabeled pixels.
        """
        self._fit_references(self._read_training_data(X, y))
        return self

    def fit_predict(self, X: Any, y: Any) -> ObjectArray:
        """Fit, and spread the labels of `y` over all of `X`.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : sequence of masks, their paths or None
            One for each image, in its spatial shape. None marks an unlabeled image.

        Returns
        -------
        ndarray of shape (n_images,), dtype object
            Masks as from `predict`, in which every labeled pixel has its own class. So has the
            rest of its superpixel; one with several classes is split among them.
        """
        return self._fit_predict(self._read_training_data(X, y))
