"""Validation of the parameters that all segmenters share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .._core.containers import Segmentation
from .._engine import EngineConfig, SegmentationSettings
from .._utils.arrays import FloatArray
from .._utils.validation import (
    InvalidParameter,
    check_bool,
    check_choice,
    check_int,
    check_numbers,
    check_real,
)


@dataclass(frozen=True)
class SegmenterSettings(SegmentationSettings):
    """The engine's settings, and the parameters that `resolve_settings` converts for each image."""

    segment_size: float | None = None
    min_size: float | None = None
    previous: Segmentation | None = None  # The result for the previous frame of a video.


def check_size(value: Any, name: str, strict: bool = False) -> float | None:
    """Validate an optional area or volume."""
    return None if value is None else check_real(value, name, 0, strict=strict)


def _check_seeds(init: Any) -> FloatArray:
    expected = "a Segmentation, or an array of shape (n_segments, ndim) of positions"
    seeds = check_numbers(init, "init", expected)
    if seeds.ndim != 2 or len(seeds) == 0:
        raise InvalidParameter(f"init must be {expected}; got shape {seeds.shape}.")
    return seeds


def _check_sigma(sigma: Any) -> float | tuple[float, ...]:
    if isinstance(sigma, list | tuple) or getattr(sigma, "ndim", 0) > 0:
        return tuple(check_real(each, "sigma", 0, 1e6) for each in sigma)
    return check_real(sigma, "sigma", 0, 1e6)


def make_settings(
    segmenter: Any,
    method: Literal["cas", "dslic"],
    weights: Mapping[str, float] | None = None,
    **method_config: Any,
) -> SegmenterSettings:
    """Validate the shared parameters of `segmenter`. `method_config` has the method's own."""
    config = EngineConfig(
        oversampling=check_real(segmenter.oversampling, "oversampling", 0, 100, strict=True),
        max_iter=check_int(segmenter.max_iter, "max_iter", 1),
        approximate=check_bool(segmenter.approximate, "approximate"),
        ward=check_choice(segmenter.merge, "merge", ("ward", "smallest")) == "ward",
        n_sweeps=check_int(segmenter.n_sweeps, "n_sweeps", 0),
        smoothness=check_real(segmenter.smoothness, "smoothness", 0, 1e6),
        **method_config,
    )
    n_segments, init = check_int(segmenter.n_segments, "n_segments", 1), segmenter.init
    segment_size = check_size(segmenter.segment_size, "segment_size", strict=True)
    seeds = previous = None
    if isinstance(init, Segmentation):
        if init.n_segments:
            previous, n_segments, segment_size = init, init.n_segments, None
    elif init is not None:
        seeds = _check_seeds(init)
        n_segments, segment_size = len(seeds), None
    return SegmenterSettings(
        method=method,
        config=config,
        n_segments=n_segments,
        compactness=check_real(segmenter.compactness, "compactness", 0, 1e9, strict=True),
        sigma=_check_sigma(segmenter.sigma),
        convert2lab=check_bool(segmenter.convert2lab, "convert2lab"),
        channel_axis=segmenter.channel_axis,
        spacing=segmenter.spacing,
        value_range=segmenter.value_range,
        seeds=seeds,
        weights=weights,
        segment_size=segment_size,
        min_size=check_size(segmenter.min_size, "min_size"),
        previous=previous,
    )
