"""The scoring of predicted masks by a metric on their labeled pixels."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._io.axes import is_auto
from .._io.data_arrays import is_data_array
from .._io.files import is_image_view, is_path
from .._io.masks import as_ground_truth
from .._io.metadata import NO_METADATA, LazyImage, ReadRequest
from .._io.readers import open_source
from .._utils.arrays import ClassArray
from .._utils.parallel import map_with_positions
from .._utils.validation import InvalidParameter
from .batch import as_batch, as_targets
from .containers import ImageContainer
from .estimators import get_final_step
from .targets import (
    check_ignore_label,
    check_signed_binary,
    find_labeled_pixels,
)


def check_classes(truths: Sequence[ClassArray], ignore_label: Any) -> None:
    """Refuse `truths` of -1 and 1, of which the default `ignore_label` leaves a single class."""
    classes: set[Any] = set()
    for truth in truths:
        check_ignore_label(ignore_label, truth.dtype)
        if truth.dtype.kind not in "if" or np.ma.filled(truth, 0).max().item() > 1:
            return
        classes.update(np.unique(np.ma.compressed(truth)).tolist())
    check_signed_binary({value for value in classes if value == value}, ignore_label)


def _read_truth(target: Any, image: Any, shape: tuple[int, ...]) -> ClassArray:
    """Read the mask of an item of X, whose prediction has the spatial `shape`."""
    if isinstance(image, tuple | list):  # A pair, which starts with its image or segmentation.
        image = image[0]
    if isinstance(image, ImageContainer):
        return as_ground_truth(target, image)
    metadata = NO_METADATA
    if (is_path(image) or is_data_array(image) or is_image_view(image)) and not isinstance(
        target, np.ndarray
    ):
        metadata = open_source(image, ReadRequest("auto", shape, "header")).metadata
    return as_ground_truth(target, LazyImage.from_header(shape, metadata))


@dataclass(frozen=True)
class PixelScorer:
    """The scorer that `make_pixel_scorer` returns."""

    __module__ = "sklearn_superpixels.metrics"  # Its name in pickles.

    metric: Callable[..., float]
    sign: int
    ignore_label: Any
    options: dict[str, Any] = field(default_factory=dict)
    response_method: str = "predict"

    def _score_probabilities(self, truths: ClassArray, scores: Any, classes: ClassArray) -> float:
        options, parameters = dict(self.options), list_parameters(self.metric)
        if "labels" in parameters:  # The truth of a fold may lack a class.
            options.setdefault("labels", classes)
        if len(classes) == 2:
            if "pos_label" in parameters:
                options.setdefault("pos_label", classes[1])
            scores = scores[:, classes.tolist().index(options.get("pos_label", classes[1]))]
        return self.metric(truths, scores, **options)

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        images = as_batch(X)
        targets = as_targets(y, len(images))
        final_step, is_hard = get_final_step(estimator), self.response_method == "predict"
        no_data_label = getattr(final_step, "ignore_label", -1)
        ignore_label = no_data_label if is_auto(self.ignore_label) else self.ignore_label

        def select_labeled_pixels(
            truth: ClassArray, prediction: ClassArray
        ) -> tuple[ClassArray, ClassArray]:
            if not is_hard:
                has_data = ~np.isnan(prediction[..., 0])
            elif hasattr(final_step, "classes_"):  # Any other value marks no-data.
                has_data = np.isin(prediction, final_step.classes_) & ~np.ma.getmask(prediction)
            else:
                has_data = find_labeled_pixels(prediction, no_data_label)
            labeled = find_labeled_pixels(truth, ignore_label) & has_data
            return np.asarray(truth)[labeled], np.asarray(prediction)[labeled]

        if not hasattr(estimator, self.response_method):
            raise InvalidParameter(
                f"The metric needs response_method={self.response_method!r}, which "
                f"{final_step!r} lacks."
            )
        masks = getattr(estimator, self.response_method)(images)
        shapes = [mask.shape if is_hard else mask.shape[:-1] for mask in masks]
        truth_masks = map_with_positions(_read_truth, 0, targets, images, shapes)
        if not is_auto(self.ignore_label):
            check_classes(truth_masks, ignore_label)
        pairs = map_with_positions(select_labeled_pixels, 0, truth_masks, masks)
        truths, predictions = map(np.concatenate, zip(*pairs, strict=True))
        if len(truths) == 0:
            raise ValueError(f"y has no labeled pixel to score; ignore_label is {ignore_label!r}.")
        if is_hard:
            return self.sign * float(self.metric(truths, predictions, **self.options))
        return self.sign * float(
            self._score_probabilities(truths, predictions, final_step.classes_)
        )


def list_parameters(metric: Callable[..., float]) -> list[str]:
    with suppress(ValueError):  # A built-in function has no signature.
        return list(inspect.signature(metric).parameters)
    return []
