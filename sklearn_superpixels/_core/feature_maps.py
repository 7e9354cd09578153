"""Arrays that cover an image at another resolution: their axes, and their fit to the image."""

from typing import Any

import numpy as np

from .._io.arrays import load_array
from .._io.axes import ChannelAxis, Shape, is_auto
from .._io.data_arrays import is_data_array, list_channel_dimensions
from .._io.files import is_path
from .._io.georeferencing import Georeferencing, check_same_grid
from .._io.metadata import ReadRequest
from .._io.readers import open_source
from .._utils.arrays import ImageArray

MAX_DISTORTION = 4.0
MAX_ROUNDING_DISTORTION = 1.1  # Of a grid whose size is that of the image divided and rounded.
MAX_SPATIAL_STEP_RATIO = 0.85
MIN_SAMPLE_SIDE, MAX_SAMPLE_SIDE = 6, 64


def _compute_distortion(grid_shape: Shape, shape: Shape) -> float:
    """Return the factor by which the aspect ratios differ. Networks often resize to a square."""
    ratio = grid_shape[-1] * shape[-2] / (grid_shape[-2] * shape[-1])
    return 1.0 if grid_shape[-1] == grid_shape[-2] else max(ratio, 1 / ratio)


def _is_last_axis_spatial(feature_map: Any) -> bool:
    """Return whether neighbors along the last axis are much more alike than along the first."""
    values = load_array(feature_map)[:MAX_SAMPLE_SIDE, ..., :MAX_SAMPLE_SIDE].astype(np.float32)
    if min(values.shape) < MIN_SAMPLE_SIDE:
        return False
    first, last = (np.nansum(np.abs(np.diff(values, axis=axis))) for axis in (0, -1))
    return bool(last < MAX_SPATIAL_STEP_RATIO * first)


def may_have_channels_first(feature_map: Any, shape: Shape) -> bool:
    """Return whether a map fits an image of `shape` as well with channels first as last."""
    map_shape = tuple(feature_map.shape)
    if len(map_shape) != len(shape) + 1 or map_shape[:-1] == shape or 0 in map_shape:
        return False
    first, last = (_compute_distortion(grid, shape) for grid in (map_shape[1:], map_shape[:-1]))
    if first > min(max(last, MAX_ROUNDING_DISTORTION), 1.5):
        return False
    # A square grid fits every image, so only its values can contradict the documented layout.
    return map_shape[-3] != map_shape[-2] or _is_last_axis_spatial(feature_map)


def read_feature_map(
    source: Any, channel_axis: ChannelAxis, image: Georeferencing, shape: Shape
) -> ImageArray:
    """Return a feature map of an `image` of `shape`, with any channels last."""
    source = source if is_path(source) or hasattr(source, "shape") else np.asarray(source)
    message = f"The feature map has shape {getattr(source, 'shape', None)}, which"
    if not is_path(source):
        n_channel_axes = len(source.shape) - len(shape)
        if n_channel_axes not in (0, 1) or 0 in source.shape:
            raise ValueError(
                f"{message} does not cover an image of shape {shape}. It needs {len(shape)} "
                "spatial axes, at most one of channels, and no batch axis."
            )
        if n_channel_axes == 0:
            channel_axis = None
        elif is_auto(channel_axis) and not (
            is_data_array(source) and list_channel_dimensions(source)
        ):
            if may_have_channels_first(source, shape):
                raise ValueError(
                    f"{message} does not cover an image of shape {shape} with channels last, or "
                    "also with channels first. Pass channel_axis=0 or channel_axis=-1."
                )
            channel_axis = -1
    feature_map = open_source(source, ReadRequest(channel_axis, shape))
    grid_shape, values = feature_map.shape, load_array(feature_map.array)
    if values.dtype.kind not in "buif":
        raise TypeError(f"The feature map must hold real numbers; got dtype {values.dtype}.")
    if len(grid_shape) != len(shape) or _compute_distortion(grid_shape, shape) > MAX_DISTORTION:
        raise ValueError(
            f"The feature map has the spatial shape {grid_shape} with channel_axis="
            f"{channel_axis!r}, which does not cover an image of shape {shape}."
        )
    check_same_grid(feature_map.metadata, grid_shape, image, shape, "The feature map")
    axis = feature_map.channel_axis
    return values if axis is None else np.moveaxis(values, axis, -1)
