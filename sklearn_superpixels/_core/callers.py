"""Errors for mistakes that only the calling scikit-learn function can show.

scikit-learn tells an estimator neither its scorer nor the next step, and would fail later with a
message that names no cause. If it renames these variables, only the better message is lost.
"""

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._io.files import is_path
from .._utils.validation import InvalidParameter
from .estimators import get_final_step


def generate_frames(*module_names: str) -> Iterator[FrameType]:
    """Yield the frames on this thread's stack that run code of the modules, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") in module_names:
            yield frame
        frame = frame.f_back


def check_scorers(estimator: Any) -> None:
    """Raise if the masks of `estimator` are to be scored by one of scikit-learn's own metrics."""
    for frame in generate_frames("sklearn.model_selection._validation", "sklearn.metrics._scorer"):
        if get_final_step(frame.f_locals.get("estimator")) is not estimator:
            continue
        scorer = frame.f_locals.get("scorer") or frame.f_locals.get("self")
        for each in getattr(scorer, "_scorers", {"": scorer}).values():
            metric: Any = getattr(each, "_score_func", None)
            if str(getattr(metric, "__module__", "")).startswith("sklearn.metrics"):
                options = "".join(f", {k}={v!r}" for k, v in each._kwargs.items() if v is not None)
                options += ", greater_is_better=False" * (each._sign < 0)
                raise InvalidParameter(
                    f"{type(estimator).__name__} predicts masks, which a scorer name or "
                    "make_scorer cannot score. Use scoring=sklearn_superpixels.metrics."
                    f"make_pixel_scorer({metric.__name__}{options})."
                )


def check_next_step(transformer: Any, y: Any) -> None:
    """Raise if a Pipeline passes the table of `transformer`, and masks `y`, to a classifier."""
    for frame in generate_frames("sklearn.pipeline") if y is not None else ():
        steps = [step for _, step in getattr(frame.f_locals.get("self"), "steps", ())]
        if len(steps) < 2 or steps[-1] in (None, "passthrough") or not is_classifier(steps[-1]):
            continue
        first: Any = next(iter(y), None) if np.iterable(y) else None
        has_masks = len(getattr(first, "shape", ())) > 1 or (
            is_path(first) and os.path.isfile(first)
        )
        if has_masks and type(transformer) in map(type, steps):
            classifier, features = type(steps[-1]).__name__, type(transformer).__name__
            raise InvalidParameter(
                f"{classifier} cannot learn from masks after the Pipeline step {features}. Replace "
                f"both by SuperpixelClassifier({classifier}(), features={features}()), or call "
                "make_training_table."
            )
