"""Pixel classification through superpixels."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch, get_tags

from .._core.containers import set_public_module
from .._core.regions import make_transition_matrix
from .._feature_extraction.base import Batch, compute_column_means
from .._utils.arrays import ClassArray, FloatArray, ObjectArray
from .._utils.validation import InvalidParameter, check_real
from .base import MaskEstimator, TrainingData
from .contrast import EDGE_SENSITIVITY, ImageGraph, compute_similarities
from .targets import compute_class_fractions, select_training_rows
from .weighting import fit_weighted_clone

SMOOTHING_ITERATIONS = 20


def _get_float_values(table: Any) -> FloatArray | None:
    """Return the values of a dense table of floats, which may hold NaN; None for other tables."""
    values = None if sparse.issparse(table) else np.asarray(table)
    return values if values is not None and values.dtype.kind == "f" else None


def _make_smoothing_matrix(graph: ImageGraph) -> sparse.csr_array:
    """Return a walk that follows border length, but stays put in proportion to edge contrast."""
    transition = graph.adjacency.copy()
    border_sizes = transition @ np.ones(transition.shape[0])
    transition.data /= border_sizes.repeat(np.diff(transition.indptr))
    # An edge of median contrast or less is open.
    transition.data *= np.minimum(compute_similarities(graph) * np.exp(EDGE_SENSITIVITY), 1)
    return transition + sparse.diags_array(1 - transition @ np.ones(transition.shape[0]))


@set_public_module
class SuperpixelClassifier(MetaEstimatorMixin, MaskEstimator):
    """Learn from masks or scribbles, and predict a mask, by classifying superpixels.

    Each superpixel that has labeled pixels is one training row, of their majority class. Rows
    are weighted by that area in every classifier in `estimator` that takes `sample_weight`. A
    search or calibrator in it whose `cv` splits by group gets each row's image as `groups`.

    Parameters
    ----------
    estimator : classifier
        Any scikit-learn classifier. It is cloned.
    features : transformer or "precomputed", optional
        Returns a row for each superpixel; by default ``SuperpixelFeatures()``. Its
        ``groups="auto"`` becomes "single" if only one image has labels. With "precomputed", `X`
        holds pairs (segmentation, table).
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `y`, and of no-data in predictions. None makes every
        value a class. NaN and masked pixels of `y` are always unlabeled.
    smoothing : float, default=0.0
        From 0 to 1: the fraction of a superpixel's class probabilities that comes from its
        neighbors, less across edges of high contrast. 0.5 is a good start.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes in `y`, sorted.
    estimator_ : classifier
        The fitted clone of `estimator`.
    features_ : transformer
        The fitted clone of `features`.
    fill_values_ : ndarray of shape (n_features,) or None
        The training means, which replace NaN features if `estimator` does not accept NaN.
    uses_contrast_ : bool
        False only for a model stored by release 0.1.0, which smooths by border length alone.

    See Also
    --------
    SuperpixelPropagation : Label superpixels from a few scribbles, without a classifier.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_superpixels import CASSegmenter, SuperpixelClassifier, datasets
    >>> images, masks = datasets.make_scenes(12, random_state=0)
    >>> forest = RandomForestClassifier(30, random_state=0)
    >>> model = make_pipeline(CASSegmenter(100), SuperpixelClassifier(forest))
    >>> model.fit(images[:8], masks[:8]).score(images[8:], masks[8:]) > 0.9
    True
    """

    def __init__(
        self,
        estimator: Any,
        features: Any = None,
        ignore_label: Any = -1,
        *,
        smoothing: float = 0.0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.ignore_label = ignore_label
        self.smoothing = smoothing
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        if version == 1 and "estimator_" in state:  # Version 1 smoothed by border length alone.
            state.update(fill_values_=None, uses_contrast_=False)

    def _fit_training_table(self, data: TrainingData) -> tuple[Any, Bunch]:
        """Fit `features_`, and return the table of all superpixels and the labeled rows."""
        table = self._fit_table(data.batch, "single" if data.overlaps.image_count == 1 else "auto")
        return table, select_training_rows(table, data.overlaps, data.batch.segmentations)

    def _fit_estimator(self, data: TrainingData) -> Any:
        """Fit, and return the table of all superpixels."""
        if not hasattr(self.estimator, "fit"):
            raise InvalidParameter(f"estimator must be a classifier; got {self.estimator!r}.")
        check_real(self.smoothing, "smoothing", 0, 1)
        table, training = self._fit_training_table(data)
        training_table, classes = training.data, training.target
        values = _get_float_values(training_table)
        allows_nan = isinstance(self.estimator, BaseEstimator) and (
            get_tags(self.estimator).input_tags.allow_nan
        )
        self.fill_values_ = None if allows_nan or values is None else compute_column_means(values)
        self.estimator_ = fit_weighted_clone(
            self.estimator,
            _fill_missing(self, training_table),
            classes,
            training.sample_weight,
            training.groups,
        )
        # A FrozenEstimator keeps the classes that it was fitted on.
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        self.classes_ = np.asarray(self.estimator_.classes_) if is_frozen else np.unique(classes)
        self.uses_contrast_ = True
        return table

    def _measure_smoothing_graphs(self, batch: Batch) -> list[ImageGraph]:
        return self._measure_graphs(batch) if self.smoothing else []

    def _predict_classes(self, batch: Batch) -> ClassArray:
        return _classify(self, self._compute_table(batch), self._measure_smoothing_graphs(batch))

    def _fit_predict_classes(self, data: TrainingData) -> ClassArray:
        table, graphs = self._fit_estimator(data), self._measure_smoothing_graphs(data.batch)
        labeled_classes = np.unique(data.overlaps.classes)
        rows, fractions = compute_class_fractions(data.overlaps, labeled_classes)
        majority = labeled_classes[fractions.argmax(axis=1)]
        if self.smoothing:  # The labels spread to similar neighbors.
            scores = _compute_scores(self, table)
            scores[rows] = majority[:, None] == self.classes_
            predicted = self.classes_[_smooth_scores(self, scores, graphs).argmax(axis=1)]
        else:
            predicted = _classify(self, table, graphs)
        predicted[rows] = majority
        return predicted

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the labeled pixels of `y`.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : sequence of masks, their paths or None
            One for each image, in its spatial shape. None marks an unlabeled image.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `y` has no labeled pixel, or if it is ambiguous which value marks unlabeled pixels.
        """
        self._fit_estimator(self._read_training_data(X, y, sample_weight))
        return self

    def fit_predict(self, X: Any, y: Any, sample_weight: Any = None) -> ObjectArray:
        """Train on `y`, and predict masks for the same images that agree with it.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : sequence of masks, their paths or None
            One for each image, in its spatial shape. None marks an unlabeled image.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image.

        Returns
        -------
        ndarray of shape (n_images,), dtype object
            Masks as from `predict`, in which every labeled pixel has its own class. So has the
            rest of its superpixel; one with several classes is split among them.
        """
        return self._fit_predict(self._read_training_data(X, y, sample_weight))

    def _predict_scores(self, batch: Batch) -> FloatArray:
        scores = _compute_scores(self, self._compute_table(batch))
        return _smooth_scores(self, scores, self._measure_smoothing_graphs(batch))

    def _has_probabilities(self) -> bool:
        return hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")


def _fill_missing(classifier: SuperpixelClassifier, table: Any) -> Any:
    if classifier.fill_values_ is None or (values := _get_float_values(table)) is None:
        return table
    if not (is_missing := np.isnan(values)).any():
        return table
    filled = np.where(is_missing, classifier.fill_values_, values)
    return table.mask(is_missing, filled) if hasattr(table, "iloc") else filled


def _compute_scores(classifier: SuperpixelClassifier, table: Any) -> FloatArray:
    """Return each row's class probabilities, or one vote without `predict_proba`."""
    if table.shape[0] == 0:
        return np.empty((0, len(classifier.classes_)))
    estimator, table = classifier.estimator_, _fill_missing(classifier, table)
    if hasattr(estimator, "predict_proba"):
        return np.array(estimator.predict_proba(table))
    return np.asarray(estimator.predict(table)[:, None] == classifier.classes_, dtype=float)


def _smooth_scores(
    classifier: SuperpixelClassifier, scores: FloatArray, graphs: Sequence[ImageGraph]
) -> FloatArray:
    """Iterate ``x = (1 - smoothing) * scores + smoothing * (mean of x after one step)``."""
    strength = check_real(classifier.smoothing, "smoothing", 0, 1)
    if not strength or len(scores) == 0:
        return scores
    matrices = [
        _make_smoothing_matrix(graph)
        if classifier.uses_contrast_
        else make_transition_matrix(graph.adjacency)
        for graph in graphs
    ]
    transition, unary = sparse.block_diag(matrices, "csr"), (1 - strength) * scores
    for _ in range(SMOOTHING_ITERATIONS):
        scores = unary + strength * (transition @ scores)
    return scores


def _classify(
    classifier: SuperpixelClassifier, table: Any, graphs: Sequence[ImageGraph]
) -> ClassArray:
    if classifier.smoothing or table.shape[0] == 0:
        scores = _smooth_scores(classifier, _compute_scores(classifier, table), graphs)
        return classifier.classes_[scores.argmax(axis=1)]
    predicted = classifier.estimator_.predict(_fill_missing(classifier, table))
    return np.array(predicted, classifier.classes_.dtype)


def predict_rows(
    classifier: SuperpixelClassifier,
    table: Any,
    adjacency: sparse.csr_array,
    means: FloatArray | None,
) -> ClassArray:
    """Predict the class of each row of one image's `table`. Only smoothing needs band `means`."""
    return _classify(classifier, table, [] if means is None else [ImageGraph(adjacency, means)])
