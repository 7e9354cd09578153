"""Array containers that can mark no-data: masked arrays, Dask arrays and xarray DataArrays."""

import math
from typing import Any

import numpy as np

from .._utils.arrays import CountArray, ImageArray, MaskArray
from .._utils.validation import InvalidParameter
from .axes import Shape, find_channel_axis, is_auto
from .georeferencing import (
    X_DIMENSIONS,
    Y_DIMENSIONS,
    compute_coordinate_step,
    compute_pixel_size,
    read_data_array_georeferencing,
)
from .metadata import ImageMetadata, LazyImage

_CHANNEL_DIMENSIONS = ("band", "bands", "c", "channel", "channels", "rgb", "variable", "wavelength")
_DEPTH_DIMENSIONS = ("z", "depth", "plane", "slice")
_TIME_DIMENSIONS = ("t", "time", "date", "frame")
_ANGLE_DIMENSIONS = (*X_DIMENSIONS[1:], *Y_DIMENSIONS[1:])
_FLOAT_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
_NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")


def is_data_array(source: Any) -> bool:
    return hasattr(type(source), "dims") and hasattr(type(source), "coords")


def is_dask_array(source: Any) -> bool:
    return hasattr(type(source), "map_blocks") and not is_data_array(source)


def count_channels(flags: MaskArray) -> CountArray:
    """Count the true values along the last axis. NumPy's reductions are slow on a short one."""
    n_channels = flags.shape[-1]
    if n_channels > 255:
        return np.asarray(np.count_nonzero(flags, axis=-1))
    if n_channels > 8:
        return np.asarray(np.einsum("...c->...", flags.view(np.uint8)))
    counts = flags[..., 0].astype(np.uint8)
    for channel in range(1, n_channels):
        counts += flags[..., channel].view(np.uint8)
    return counts


def invert_values(values: ImageArray) -> ImageArray:
    """Convert values in which the minimum is white to ones in which it is black."""
    return np.asanyarray(np.negative(values) if values.dtype.kind == "f" else np.invert(values))


def match_nodata(values: ImageArray, nodata: float | None) -> MaskArray:
    """Return where `values` equal `nodata`. Floats have GDAL's tolerance of float32 rounding."""
    if nodata is None:
        return np.zeros(values.shape, bool)
    if values.dtype.kind != "f" or not math.isfinite(nodata):
        return np.asarray(values == (int(nodata) if nodata % 1 == 0 else nodata))
    tolerance, limit = _FLOAT_TOLERANCE * abs(nodata), float(np.finfo(values.dtype.name).max)
    low, high = np.clip([nodata - tolerance, nodata + tolerance], -limit, limit).tolist()
    return np.asarray((values >= low) & (values <= high))


def mask_pixels(values: ImageArray, no_data: MaskArray) -> ImageArray:
    """Mask all channels of `values` (..., channels) where `no_data` is true, without a copy."""
    if not no_data.any():
        return values
    return np.ma.masked_array(values, np.broadcast_to(no_data[..., None], values.shape))


def mask_value(values: ImageArray, nodata: float, color_axis: int | None = None) -> ImageArray:
    """Mask the elements that equal `nodata`; along a `color_axis`, only where all of them do."""
    mask = match_nodata(np.asarray(values), nodata)
    if color_axis is not None:
        mask &= mask.all(axis=color_axis, keepdims=True)
    return np.ma.masked_array(values, mask)


class WindowedArray:
    """An array that reads only what is sliced, and gives masked arrays where it has no-data."""

    def __getitem__(self, window: Any) -> ImageArray:
        raise NotImplementedError


class FillValueArray(WindowedArray):
    """A lazy array whose slices are masked as by `mask_value`."""

    def __init__(self, array: Any, nodata: float, color_axis: int | None) -> None:
        self.array, self.nodata, self.color_axis = array, nodata, color_axis
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, window: Any) -> ImageArray:
        return mask_value(load_array(self.array[window]), self.nodata, self.color_axis)


def load_array(array: Any) -> ImageArray:
    """Convert any array to NumPy. Unlike `np.asanyarray`, this keeps the no-data of lazy ones."""
    if isinstance(array, np.ndarray):
        return array
    if is_data_array(array):
        array = unwrap_data_array(array)
    if is_dask_array(array):
        return np.asanyarray(array.compute())
    return np.asanyarray(array[:] if isinstance(array, WindowedArray) else array)


def unwrap_data_array(array: Any, color_axis: int | None = None) -> Any:
    """Return the values of a DataArray, still lazy, and masked where they equal its fill value."""
    # The variable, unlike its `data`, reads a file only where it is sliced.
    values = array.data if array.chunks else array.variable
    fill_values = (array.attrs.get(name) for name in _NODATA_ATTRIBUTES)
    nodata = next((np.ravel(value)[0].item() for value in fill_values if value is not None), None)
    if nodata is None or nodata != nodata:
        return values
    if not array.chunks:
        return FillValueArray(values, nodata, color_axis)
    values = values if color_axis is None else values.rechunk({color_axis: -1})
    return values.map_blocks(
        mask_value, nodata, color_axis, meta=np.ma.empty((0,) * array.ndim, array.dtype)
    )


def drop_band_dimension(array: Any) -> Any:
    """Remove the band dimension of length 1 with which rioxarray opens a label raster."""
    names = [name for name in array.dims if str(name).lower() in _CHANNEL_DIMENSIONS]
    return array.squeeze([name for name in names if array.sizes[name] == 1])


def _find_channel_dimension(array: Any, channel_axis: Any, spatial_shape: Shape | None) -> Any:
    """Translate `channel_axis` to an index or None, or leave "auto" if the names are unknown."""
    if not isinstance(channel_axis, str):
        return channel_axis
    if not is_auto(channel_axis):
        if channel_axis not in array.dims:
            raise InvalidParameter(
                f"channel_axis={channel_axis!r} is not one of the dimensions {array.dims}."
            )
        return array.dims.index(channel_axis)
    if array.ndim == 2 or spatial_shape is not None:
        return channel_axis
    names = [str(dimension).lower() for dimension in array.dims]
    if any(name in _TIME_DIMENSIONS for name in names):
        raise ValueError(
            f"The dimensions {array.dims} include time. Name the dimension of channels with "
            "channel_axis, use channel_axis=None to read time as depth, or select one frame."
        )
    channel_axes = [axis for axis, name in enumerate(names) if name in _CHANNEL_DIMENSIONS]
    has_depth = any(name in _DEPTH_DIMENSIONS for name in names)
    if len(channel_axes) == 1 and (array.ndim == 3 or has_depth):
        return channel_axes[0]
    return None if has_depth and array.ndim == 3 else channel_axis


def _read_band_names(array: Any, dimension: Any) -> tuple[str, ...] | None:
    if dimension in array.coords and array[dimension].dtype.kind in "OUT":
        return tuple(map(str, array[dimension].to_numpy()))
    names = np.ravel(array.attrs.get("long_name", ())).tolist()  # rioxarray's band descriptions.
    if len(names) != array.sizes[dimension]:
        return None
    return tuple(name or f"band_{index}" for index, name in enumerate(names))


def open_data_array(array: Any, channel_axis: Any, spatial_shape: Shape | None) -> LazyImage:
    """Resolve the axes, no-data and metadata of a DataArray, without reading its values."""
    if hasattr(array, "data_vars"):
        raise TypeError(
            f"Expected a DataArray, but got a Dataset of {list(array.data_vars)}. Select one "
            "variable, or stack them as bands with to_dataarray()."
        )
    channel_axis = _find_channel_dimension(array, channel_axis, spatial_shape)
    axis = find_channel_axis(array.shape, channel_axis, spatial_shape)
    dimensions = [dimension for index, dimension in enumerate(array.dims) if index != axis]
    crs, transform = read_data_array_georeferencing(array, dimensions[-2:])
    pixel_size = compute_pixel_size(crs, transform) if len(dimensions) == 2 else None
    if crs is None and not any(str(name).lower() in _ANGLE_DIMENSIONS for name in dimensions):
        steps = tuple(abs(compute_coordinate_step(array, name) or 0) for name in dimensions)
        pixel_size = pixel_size or (steps if all(steps) else None)

    # A DataArray has no color tags. GDAL's default applies: 3 uint8 bands are RGB, 4 may be.
    n_channels = 1 if axis is None else array.shape[axis]
    is_color = None
    if crs is not None and n_channels > 1 and not (array.dtype == np.uint8 and n_channels == 4):
        is_color = array.dtype == np.uint8 and n_channels == 3
    values = unwrap_data_array(array, axis if is_color else None)
    metadata = ImageMetadata(
        crs=crs,
        transform=transform,
        band_names=None if axis is None else _read_band_names(array, array.dims[axis]),
        pixel_size=pixel_size,
        is_color=is_color,
    )
    return LazyImage(values, axis, metadata)
