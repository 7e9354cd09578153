"""``cross_val_predict(method="predict_proba")`` for masks.

For that method, scikit-learn converts `y` to one array of class labels, which masks are not, and
has no hook. It reads the estimator's tags just before, so its arguments are replaced there.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from .._core.batch import as_batch, as_targets, make_object_array
from .._core.callers import generate_frames
from .._core.estimators import get_final_step
from .._core.targets import find_labeled_pixels
from .._io.masks import read_label_map
from .._utils.arrays import ClassArray, ObjectArray


class _PairedEstimator(BaseEstimator):
    """Takes pairs (image, mask) as X, and predicts a column for each of `classes` in every fold."""

    def __init__(self, estimator: Any, classes: ClassArray) -> None:
        self.estimator = estimator
        self.classes = classes

    def fit(self, X: Any, **params: Any) -> Self:
        self.estimator.fit([image for image, _ in X], [mask for _, mask in X], **params)
        return self

    def predict_proba(self, X: Any) -> ObjectArray:
        maps = self.estimator.predict_proba([image for image, _ in X])
        is_known = np.isin(self.classes, fitted := get_final_step(self.estimator).classes_)
        if is_known.all():
            return make_object_array(maps)
        columns = np.searchsorted(fitted, self.classes).clip(max=len(fitted) - 1)
        return make_object_array([each[..., columns] * is_known for each in maps])


def adapt_cross_val_predict(model: Any) -> None:
    """If `cross_val_predict` is about to compute the probabilities of `model`, move y into X."""
    for frame in generate_frames("sklearn.model_selection._validation"):
        variables = frame.f_locals
        if (
            frame.f_code.co_name == "cross_val_predict"
            and variables.get("method") == "predict_proba"
            and variables.get("y") is not None
            and get_final_step(variables.get("estimator")) is model
        ):
            images = as_batch(variables["X"])
            targets = as_targets(variables["y"], len(images))
            masks = (read_label_map(target) for target in targets if target is not None)
            values = (np.asarray(m)[find_labeled_pixels(m, model.ignore_label)] for m in masks)
            classes = np.unique(np.concatenate([np.unique(each) for each in values]))
            variables["estimator"] = _PairedEstimator(variables["estimator"], classes)
            variables["X"], variables["y"] = list(zip(images, targets, strict=True)), None
