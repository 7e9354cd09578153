"""Pixel-feature steps on windows of a large image, with the results of the whole image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._core.containers import FeatureImage, make_source_fields
from .._core.pixels import as_pixels
from .._io.metadata import ImageMetadata, Pixels
from .._utils.arrays import FloatArray, ImageArray
from .._utils.validation import check_spacing
from .function import FunctionFeatures
from .pixel import BandFeatures, LabFeatures, PixelStep, append_channels, find_luminance_channels

type RangeFunction = Callable[[Sequence[int], bool], FloatArray]  # Of (bands, joint).

FUNCTION_MARGINS = frozendict({2: 48, 3: 16})  # The context that `func` gets, by dimension.


def drop_last_channel(values: ImageArray, channel_axis: int | None) -> ImageArray:
    return values[*(slice(-1 if axis == channel_axis else None) for axis in range(values.ndim))]


@dataclass(frozen=True, kw_only=True)
class WindowedSteps:
    """Steps whose value ranges and alpha channel do not depend on the window."""

    steps: tuple[PixelStep, ...]
    luminance_step: PixelStep  # Supplies luminance to steps that would load it from the window.
    channel_axis: int | None
    metadata: ImageMetadata
    has_alpha: bool
    margin: int  # The features of a pixel depend on no pixel that is further away.

    def _read_pixels(self, values: ImageArray) -> Pixels:
        pixels = as_pixels(values, self.channel_axis, drop_alpha=False)
        return replace(pixels, metadata=self.metadata)

    def transform_window(self, values: ImageArray, container: Any) -> FeatureImage:
        """Transform `values`. `container` holds them in the type that the user passed."""
        pixels = colors = self._read_pixels(values)
        if self.has_alpha:
            colors = self._read_pixels(drop_last_channel(values, self.channel_axis))
        fields = make_source_fields(container, self.metadata, self.channel_axis, convert2lab=True)
        image = source = FeatureImage({}, **fields)

        def apply_step(step: PixelStep, image: FeatureImage) -> FeatureImage:
            selected: Pixels = colors if step._convert2lab else pixels
            return step._compute_channels(image, lambda: selected)

        for step in self.steps:
            has_luminance = find_luminance_channels(image)
            if has_luminance or isinstance(step, LabFeatures | BandFeatures | FunctionFeatures):
                added = apply_step(step, image)
            else:
                added = apply_step(step, apply_step(self.luminance_step, source))
            image = append_channels(image, added)
        return replace(image, image=container)


def _fix_value_range(step: PixelStep, n_channels: int, compute_range: RangeFunction) -> PixelStep:
    if not isinstance(step, LabFeatures | BandFeatures) or step.value_range is not None:
        return step
    bands = step._select_bands(n_channels)
    return clone(step).set_params(value_range=compute_range(bands, step._convert2lab))


def _compute_margin(step: PixelStep, metadata: ImageMetadata, ndim: int) -> int:
    if isinstance(step, LabFeatures | BandFeatures):
        spacing = check_spacing(metadata.resolve_spacing(step.spacing), ndim)[-ndim:]
        return math.ceil(3 * np.max(step.sigma) / min(1, *spacing))
    return FUNCTION_MARGINS[ndim] if isinstance(step, FunctionFeatures) else 1


def make_windowed_steps(
    steps: Sequence[PixelStep],
    *,
    channel_axis: int | None,
    metadata: ImageMetadata,
    ndim: int,
    n_channels: int,
    has_alpha: bool,
    compute_range: RangeFunction,
) -> WindowedSteps:
    """Prepare `steps` for an image whose value range `compute_range` gives."""
    n_colors = n_channels - has_alpha
    is_color = n_colors == 1 or (n_colors == 3 and metadata.resolve_convert2lab(True))
    luminance_step = LabFeatures() if is_color else BandFeatures(bands=range(n_colors))
    *fixed_steps, fixed_luminance_step = (
        _fix_value_range(step, n_colors if step._convert2lab else n_channels, compute_range)
        for step in (*steps, luminance_step)
    )
    return WindowedSteps(
        steps=tuple(fixed_steps),
        luminance_step=fixed_luminance_step,
        channel_axis=channel_axis,
        metadata=metadata,
        has_alpha=has_alpha,
        margin=sum(_compute_margin(step, metadata, ndim) for step in steps),
    )
