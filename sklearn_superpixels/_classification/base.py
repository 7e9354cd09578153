"""Base class of the estimators that learn from masks and predict masks."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._core.batch import as_targets, make_object_array
from .._core.callers import check_scorers
from .._core.estimators import check_sample_weight
from .._core.segmentation import Segmentation
from .._feature_extraction.base import Batch, TableEstimator, as_dense, split_rows
from .._utils.arrays import ClassArray, FloatArray, ObjectArray
from .._utils.parallel import map_images
from .contrast import ImageGraph, get_precomputed_graph, measure_graph
from .corrections import apply_corrections
from .cross_validation import adapt_cross_val_predict
from .targets import ClassOverlaps, check_binary_masks, check_void_label, count_class_overlaps


class TrainingData(NamedTuple):
    """The validated arguments of `fit`."""

    batch: Batch
    targets: list[Any]
    overlaps: ClassOverlaps


def _masks_no_data(estimator: MaskEstimator) -> bool:
    """Return whether the classes are text, and `ignore_label` is not."""
    is_text = isinstance(estimator.classes_[0], str | bytes)
    return is_text and not isinstance(estimator.ignore_label, str | bytes)


def get_fill_value(estimator: MaskEstimator) -> Any:
    """Return the value of no-data in predictions: `ignore_label`, or else one that is no class."""
    classes = estimator.classes_
    if _masks_no_data(estimator):
        return ""
    if estimator.ignore_label is not None or classes.dtype.kind not in "biu":
        return estimator.ignore_label
    return int(classes.min()) - 1 if -1 in classes.tolist() else -1


class MaskEstimator(TableEstimator):
    """An estimator that labels pixels by labeling superpixels."""

    ignore_label: Any
    classes_: ClassArray

    def __sklearn_tags__(self) -> Tags:
        adapt_cross_val_predict(self)
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _predict_classes(self, batch: Batch) -> ClassArray:
        """Return the class of each superpixel."""
        raise NotImplementedError

    def _predict_scores(self, batch: Batch) -> FloatArray:
        """Return the class probabilities of each superpixel."""
        raise NotImplementedError

    def _has_probabilities(self) -> bool:
        return True

    def _fit_predict_classes(self, data: TrainingData) -> ClassArray:
        """Fit, and return the class of each superpixel; a labeled one keeps its majority class."""
        raise NotImplementedError

    def _read_data(self, X: Any, y: Any, sample_weight: Any) -> TrainingData:
        batch = self._read_batch(X)
        targets = as_targets(y, len(batch.segmentations))
        weights = check_sample_weight(sample_weight, len(targets))
        memory = getattr(self.features, "memory", None)  # It serves the overlaps too.
        overlaps = count_class_overlaps(
            batch.segmentations, targets, weights, self.ignore_label, memory, self.n_jobs
        )
        return TrainingData(batch, targets, overlaps)

    def _read_training_data(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingData:
        check_scorers(self)
        data = self._read_data(X, y, sample_weight)
        check_binary_masks(data.overlaps, self.ignore_label)
        check_void_label(data.overlaps, self.ignore_label)
        return data

    def _measure_graphs(self, batch: Batch) -> list[ImageGraph]:
        if batch.table is None:
            return map_images(measure_graph, batch.segmentations, n_jobs=self.n_jobs)
        tables = [rows for _, rows in split_rows(as_dense(batch.table), batch.segmentations)]
        return map_images(get_precomputed_graph, batch.segmentations, tables, n_jobs=self.n_jobs)

    def _paint_classes(
        self, classes: ClassArray, segmentations: Sequence[Segmentation]
    ) -> list[ClassArray]:
        fill = get_fill_value(self)
        masks = [each.paint(rows, fill) for each, rows in split_rows(classes, segmentations)]
        return [
            np.ma.masked_array(mask, each < 0) if _masks_no_data(self) and each.min() < 0 else mask
            for mask, each in zip(masks, segmentations, strict=True)
        ]

    def _fit_predict(self, data: TrainingData) -> ObjectArray:
        segmentations = data.batch.segmentations
        masks = self._paint_classes(self._fit_predict_classes(data), segmentations)
        correct = partial(apply_corrections, self.ignore_label)
        return make_object_array(
            map_images(correct, masks, segmentations, data.targets, n_jobs=self.n_jobs)
        )

    def predict(self, X: Any) -> ObjectArray:
        """Predict a mask for each image.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.

        Returns
        -------
        ndarray of shape (n_images,), dtype object
            Each entry is a mask of classes, with `ignore_label` on no-data. It has the dtype of
            `y`, unless no-data needs a wider one. Text classes are masked on no-data instead,
            unless `ignore_label` is text.
        """
        check_is_fitted(self, "classes_")
        check_scorers(self)
        batch = self._read_batch(X)
        classes = self._predict_classes(batch)
        return make_object_array(self._paint_classes(classes, batch.segmentations))

    def _predict_tables(self, X: Any) -> list[tuple[Segmentation, FloatArray]]:
        check_is_fitted(self, "classes_")
        check_scorers(self)
        batch = self._read_batch(X)
        return split_rows(self._predict_scores(batch), batch.segmentations)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any) -> ObjectArray:
        """Predict each pixel's class probabilities.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.

        Returns
        -------
        ndarray of shape (n_images,), dtype object
            Each entry is a float32 array of shape ``(*image_shape, n_classes)``; NaN on no-data.
        """
        pairs = self._predict_tables(X)
        return make_object_array([each.paint(rows.astype(np.float32)) for each, rows in pairs])

    @available_if(lambda self: self._has_probabilities())
    def predict_segment_proba(self, X: Any) -> ObjectArray:
        """Predict each superpixel's class probabilities, without painting its pixels.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.

        Returns
        -------
        ndarray of shape (n_images,), dtype object
            Each entry is a float32 array of shape (n_segments, n_classes). Row i is label i.
        """
        return make_object_array([rows.astype(np.float32) for _, rows in self._predict_tables(X)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict` over all labeled pixels with data.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : sequence of masks, their paths or None
            One for each image, in its spatial shape.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image.

        Returns
        -------
        float

        See Also
        --------
        sklearn_superpixels.metrics.make_pixel_scorer : Score masks with any other metric.
        """
        check_is_fitted(self, "classes_")
        batch, _, overlaps = self._read_data(X, y, sample_weight)
        check_void_label(overlaps, self.ignore_label, self.classes_.tolist())
        is_correct = self._predict_classes(batch)[overlaps.rows] == overlaps.classes
        return float(np.average(is_correct, weights=overlaps.weights))
