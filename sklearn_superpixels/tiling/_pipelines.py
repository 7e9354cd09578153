"""The parts of a Pipeline that tiling applies."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from .._core.estimators import unwrap_frozen
from .._feature_extraction.pixel import BandFeatures, PixelStep
from .._io.axes import ChannelAxis
from .._merging.merger import RegionMerger
from .._segmentation import Segmenter
from .._utils.validation import InvalidParameter


class ModelSteps(NamedTuple):
    """The steps of a Pipeline, or a single estimator, in order."""

    pixel_steps: tuple[PixelStep, ...]
    segmenter: Segmenter | None
    merger: RegionMerger | None  # Only one that makes objects.
    later_steps: tuple[Any, ...]

    @property
    def channel_axis(self) -> ChannelAxis:
        """The `channel_axis` of the step that reads the image."""
        return getattr((*self.pixel_steps, self.segmenter)[0], "channel_axis", "auto")

    @property
    def convert2lab(self) -> bool:
        """Whether the step that reads the image takes three channels as color."""
        if self.pixel_steps:
            return not isinstance(self.pixel_steps[0], BandFeatures)
        return getattr(self.segmenter, "convert2lab", True)

    def get_final_step[T](self, name: str, expected: type[T]) -> T:
        """Return the only step after the segmenter. `name` is the argument that holds the model."""
        if len(self.later_steps) != 1 or not isinstance(self.later_steps[0], expected):
            raise InvalidParameter(
                f"{name} must be a {expected.__name__}, or a Pipeline with only pixel-feature "
                f"steps and a segmenter before one; got {list(self.later_steps)!r}."
            )
        return self.later_steps[0]


def _flatten_steps(estimator: Any) -> Iterator[Any]:
    estimator = unwrap_frozen(estimator)
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from _flatten_steps(step)
    elif estimator is not None and not isinstance(estimator, str):  # Not "passthrough".
        yield estimator


def split_model(model: Any) -> ModelSteps:
    """Split an estimator or a Pipeline, which may be nested or frozen, around its segmenter."""
    steps = list(_flatten_steps(model))
    pixel_steps = tuple(itertools.takewhile(lambda step: isinstance(step, PixelStep), steps))
    steps = steps[len(pixel_steps) :]
    segmenter = steps.pop(0) if steps and isinstance(steps[0], Segmenter) else None
    has_merger = (
        steps and isinstance(steps[0], RegionMerger) and steps[0].distance_threshold is not None
    )
    merger = steps.pop(0) if has_merger else None
    return ModelSteps(pixel_steps, segmenter, merger, tuple(steps))
