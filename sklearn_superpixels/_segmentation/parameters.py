"""Validation of the parameters that all segmenters share."""

from collections.abc import Mapping
from typing import Any, Literal

from .._core.segmentation import Segmentation
from .._engine import CLIPPED_TAILS, STRETCHED_TAILS, SegmentationSettings
from .._utils.arrays import FloatArray
from .._utils.validation import (
    InvalidParameter,
    check_bool,
    check_choice,
    check_int,
    check_numbers,
    check_real,
)


def check_area(value: Any, name: str, strict: bool = False) -> float | None:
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
    method: Literal["cas", "dslic"], parameters: Mapping[str, Any], **own_settings: Any
) -> SegmentationSettings:
    """Validate the shared `parameters` of a function or estimator, and add the method's own."""
    n_segments, init = check_int(parameters["n_segments"], "n_segments", 1), parameters["init"]
    segment_size = check_area(parameters["segment_size"], "segment_size", strict=True)
    seeds = previous = None
    if isinstance(init, Segmentation):
        if init.n_segments:
            previous, n_segments, segment_size = init, init.n_segments, None
    elif init is not None:
        seeds = _check_seeds(init)
        n_segments, segment_size = len(seeds), None
    ward = check_choice(parameters["merge"], "merge", ("ward", "smallest")) == "ward"
    sigma = _check_sigma(parameters["sigma"])
    return SegmentationSettings(
        method=method,
        n_segments=n_segments,
        segment_size=segment_size,
        min_size=check_area(parameters["min_size"], "min_size"),
        max_size=check_area(parameters["max_size"], "max_size", strict=True),
        compactness=check_real(parameters["compactness"], "compactness", 0, 1e9, strict=True),
        smoothness=check_real(parameters["smoothness"], "smoothness", 0, 1e6),
        n_sweeps=check_int(parameters["n_sweeps"], "n_sweeps", 0),
        max_iter=check_int(parameters["max_iter"], "max_iter", 1),
        oversampling=check_real(parameters["oversampling"], "oversampling", 0, 100, strict=True),
        ward=ward,
        approximate=check_bool(parameters["approximate"], "approximate"),
        sigma=sigma,
        convert2lab=check_bool(parameters["convert2lab"], "convert2lab"),
        channel_axis=parameters["channel_axis"],
        spacing=parameters["spacing"],
        value_range=parameters["value_range"],
        tails=STRETCHED_TAILS if parameters["value_range"] is None else CLIPPED_TAILS,
        smooths_noise=ward and not sigma,
        seeds=seeds,
        previous=previous,
        **own_settings,
    )
