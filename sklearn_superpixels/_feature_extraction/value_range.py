"""The value range and the units that make the feature tables of several images comparable."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._engine import OVERSHOOT, compute_value_range, sample_pixels
from .._io.metadata import Pixels
from .._utils.arrays import FloatArray

STANDARD_MAXIMA = (1, 255, 4095, 65535)


class ValueScale(NamedTuple):
    """How the values of one image relate to those of the training images."""

    value_range: FloatArray  # (1 or n_channels, 2): black and white, in the image's units.
    gain: float = 1.0  # Converts the image's units to those of the training images.


def _make_range(maximum: float) -> FloatArray:
    return np.array([[0.0, maximum]])


def _lies_within(inner: FloatArray, outer: FloatArray) -> bool:
    tolerance = OVERSHOOT * np.ptp(outer, axis=1, keepdims=True)
    return bool(((inner >= outer[:, :1] - tolerance) & (inner <= outer[:, 1:] + tolerance)).all())


def _find_standard_maximum(ranges: FloatArray) -> int | None:
    """Return the standard maximum whose upper half the data reaches, if any."""
    low, high = ranges.min(), ranges.max()
    return next((m for m in STANDARD_MAXIMA if low >= 0 and m / 2 < high <= m), None)


def _compute_common_range(image_ranges: Sequence[FloatArray]) -> FloatArray:
    low, high = np.min(image_ranges, axis=0)[:, 0], np.max(image_ranges, axis=0)[:, 1]
    ranges = np.column_stack([low, np.where(high > low, high, low + np.maximum(np.abs(low), 1))])
    maximum = _find_standard_maximum(ranges) if len(ranges) == 1 else None
    return ranges if maximum is None else _make_range(maximum)


def compute_nominal_range(pixels: Pixels, joint: bool) -> FloatArray:
    """Return the range that a table fitted on this image alone would use."""
    if pixels.values.dtype == np.uint8:
        return _make_range(255)
    return _compute_common_range([compute_value_range(pixels, joint)])


def fit_value_ranges(
    image_ranges: Mapping[str, Sequence[FloatArray]], has_uint8: bool
) -> dict[str, FloatArray]:
    """Return a range for each dtype name that spans the ranges of its training images.

    If uint8 is the first entry, floats from 0 to 1 are measured in its units.
    """
    fitted = {dtype: _compute_common_range(ranges) for dtype, ranges in image_ranges.items()}
    if not has_uint8:
        return fitted
    for dtype, ranges in fitted.items():
        maxima = [m for m in (1, 255) if _lies_within(ranges, _make_range(m))]
        fitted[dtype] = _make_range(maxima[0]) if maxima else ranges
    return {"uint8": _make_range(255), **fitted}


def _generate_conversions(
    pixels: Pixels, own_range: FloatArray, fitted_range: FloatArray
) -> Iterator[ValueScale]:
    """Yield the plausible scales of an image whose dtype was not in `fit`, the likeliest first."""
    is_uint8 = pixels.values.dtype == np.uint8
    is_unit = pixels.values.dtype.kind in "bf" and _lies_within(own_range, _make_range(1))
    was_uint8 = np.array_equal(fitted_range, _make_range(255))
    fitted_maximum = _find_standard_maximum(fitted_range)
    if is_uint8 and _lies_within(fitted_range, _make_range(1)):
        yield ValueScale(fitted_range * 255, 1 / 255)
    elif is_uint8:
        if _lies_within(fitted_range, _make_range(255)):
            yield ValueScale(fitted_range)
    elif was_uint8 and is_unit:
        yield ValueScale(_make_range(1), 255)
    elif was_uint8 or 16 * np.ptp(own_range) > np.ptp(fitted_range):
        yield ValueScale(fitted_range)
    maximum = 255 if is_uint8 else _find_standard_maximum(own_range)
    if was_uint8 and pixels.values.dtype == np.uint16 and own_range.max() > 4095:
        maximum = 65535
    if maximum:
        yield ValueScale(_make_range(maximum), (fitted_maximum or maximum) / maximum)


def select_value_scale(
    pixels: Pixels, fitted_ranges: Mapping[str, FloatArray], joint: bool
) -> ValueScale:
    """Return the scale that makes `pixels` comparable with the training images."""
    dtype = pixels.values.dtype.name
    if dtype == "uint8" and "uint8" in fitted_ranges:
        return ValueScale(fitted_ranges[dtype])
    own_range, samples = compute_value_range(pixels, joint), sample_pixels(pixels)
    if len(samples) == 0:
        return ValueScale(_make_range(1))
    if dtype in fitted_ranges:
        fitted_range = fitted_ranges[dtype]
        is_converted = next(iter(fitted_ranges)) == "uint8" and np.array_equal(
            fitted_range, _make_range(1)
        )
        scales = [ValueScale(fitted_range, 255 if is_converted else 1)]
    else:
        scales = [
            scale
            for fitted_range in fitted_ranges.values() or [_make_range(255)]
            for scale in _generate_conversions(pixels, own_range, fitted_range)
        ]
    for scale in scales:
        middle, width = scale.value_range.mean(axis=1), np.ptp(scale.value_range, axis=1)
        outside_count = (np.abs(samples - middle) > (0.5 + OVERSHOOT) * width).sum()
        if 2 * outside_count <= samples.size or _lies_within(own_range, scale.value_range):
            return scale
    raise ValueError(
        f"The image's {dtype} values, about {samples.min():g} to {samples.max():g}, are not on "
        "the scale of the images in fit. Convert it to their units, or set value_range."
    )
