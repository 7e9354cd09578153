"""xarray DataArrays: their named dimensions, and what rioxarray knows about them."""

import os
import warnings
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.arrays import ImageArray
from .._utils.validation import InvalidParameter, import_extra
from .arrays import ConvertedArray, is_mostly_opaque, mask_value, split_alpha
from .axes import find_channel_axis, is_auto
from .georeferencing import convert_from_rasterio
from .metadata import ImageMetadata, LazyImage, ReadRequest
from .raster import open_dataset

_CHANNEL_DIMENSIONS = ("band", "bands", "c", "channel", "channels", "rgb", "variable", "wavelength")
_DEPTH_DIMENSIONS = ("z", "depth", "plane", "slice")
_TIME_DIMENSIONS = ("t", "time", "date", "frame")
_ANGLE_DIMENSIONS = ("lon", "longitude", "lat", "latitude")
_RIOXARRAY_ATTRIBUTES = {"_FillValue", "missing_value", "fill_value", "nodata", "crs", "crs_wkt"}
_ALPHA_SAMPLE_ROWS = 33


def is_data_array(source: Any) -> bool:
    return hasattr(type(source), "dims") and hasattr(type(source), "coords")


def list_channel_dimensions(array: Any) -> list[Any]:
    return [name for name in array.dims if str(name).lower() in _CHANNEL_DIMENSIONS]


def _find_channel_dimension(array: Any, request: ReadRequest) -> Any:
    """Translate `channel_axis` to an index or None, or leave "auto" if the names are unknown."""
    if not isinstance(channel_axis := request.channel_axis, str):
        return channel_axis
    if not is_auto(channel_axis):
        if channel_axis not in array.dims:
            raise InvalidParameter(
                f"channel_axis={channel_axis!r} is not one of the dimensions {array.dims}."
            )
        return array.dims.index(channel_axis)
    names = [str(dimension).lower() for dimension in array.dims]
    channel_axes = [*map(array.dims.index, list_channel_dimensions(array))]
    has_depth = any(name in _DEPTH_DIMENSIONS for name in names)
    is_known = array.ndim == 2 or request.spatial_shape is not None
    if not is_known and any(name in _TIME_DIMENSIONS for name in names):
        raise ValueError(
            f"The dimensions {array.dims} include time. Name the dimension of channels with "
            "channel_axis, use channel_axis=None to read time as depth, or select one frame."
        )
    if len(channel_axes) == 1 and (array.ndim == 3 or has_depth):
        return channel_axes[0] if len(request.spatial_shape or ()) != array.ndim else None
    return None if has_depth and array.ndim == 3 and not is_known else channel_axis


def _compute_extent(array: Any, dimension: Any) -> tuple[str, float, float] | None:
    """Return the name and the outer edges of a coordinate, if it is numeric and evenly spaced."""
    if dimension not in array.coords or array[dimension].dtype.kind not in "iuf":
        return None
    values = array[dimension].to_numpy().astype(np.float64)
    step = (values[-1] - values[0]) / max(len(values) - 1, 1)
    if not step or not np.allclose(np.diff(values), step, rtol=0.05, atol=0):
        return None
    return str(dimension), float(values[0] - step / 2), float(values[-1] + step / 2)


def _read_transform(array: Any, rio: Any) -> Any:
    """Return the transform of the coordinates, which slicing and coarsening keep up to date."""
    stored = array.drop_vars([rio.y_dim, rio.x_dim], errors="ignore").rio.transform()
    affine, (height, width) = type(stored), rio.shape
    if stored.is_identity and not rio.crs:  # The coordinates are not on the ground.
        return None
    if stored.b == stored.d == 0:
        derived = rio.transform(recalc=min(height, width) > 1)
    elif "xc" in array.coords and min(height, width) > 1:  # rioxarray's rotated coordinates.
        x, y = (array[name].transpose(rio.y_dim, rio.x_dim)[:2, :2].data for name in ("xc", "yc"))
        derived = affine(*(v for u in (x, y) for v in (*(u[[0, 1], [1, 0]] - u[0, 0]), u[0, 0])))
        derived @= affine.translation(-0.5, -0.5)
    else:
        return stored
    corner = (width, height)  # Coordinates are often float32, so the stored values are more exact.
    offsets = [np.subtract(~stored @ derived @ point, point) for point in ((0, 0), corner)]
    return stored if np.abs(offsets).max() < 0.01 else derived


def _get_source_path(array: Any) -> Path | None:
    """Return the file that rioxarray opened `array` from, if it still exists."""
    source = array.encoding.get("source", "")
    return Path(source) if "rasterio_dtype" in array.encoding and os.path.isfile(source) else None


def _has_stale_control_points(array: Any, gcps: Any, rpcs: Any, shape: tuple[int, int]) -> bool:
    """Return whether the array is a slice that still has the control points of its whole file."""
    if not (gcps or rpcs) or not (path := _get_source_path(array)):
        return False
    with open_dataset(path) as dataset:
        own, stored = (
            convert_from_rasterio(None, None, (points, None), coefficients)
            for points, coefficients in ((gcps, rpcs), (dataset.gcps[0], dataset.rpcs))
        )
        if is_stale := own == stored and shape != dataset.shape:
            warnings.warn(
                f"The DataArray has shape {shape}, but its control points describe the "
                f"{dataset.shape} pixels of {path}, so they are not used. To keep them, crop the "
                "file with gdal_translate.",
                stacklevel=2,
            )
    return bool(is_stale)


def _ask_rioxarray(array: Any, y_name: Any, x_name: Any) -> tuple[Any, dict[str, Any]]:
    """Return the no-data value, and the `ImageMetadata` fields of georeferencing."""
    attributes = {*each.attrs for each in (array, *array.coords.values())}
    if not attributes & _RIOXARRAY_ATTRIBUTES and not (attributes and find_spec("rioxarray")):
        return None, {}
    import_extra("rioxarray", "geo")
    is_transposed = str(y_name).lower() in ("x", *_ANGLE_DIMENSIONS[:2])
    array, nodata = array.copy(deep=False), None  # The accessor keeps state.
    rio = array.rio.set_spatial_dims(*(x_name, y_name)[:: -1 if is_transposed else 1]).rio
    with suppress(OverflowError):  # No value of this dtype equals it.
        nodata = None if array.dtype == bool else rio.nodata  # A comparison keeps the attribute.
    affine, gcps, rpcs = _read_transform(array, rio), rio.get_gcps(), rio.get_rpcs()
    if _has_stale_control_points(array, gcps, rpcs, rio.shape):
        return nodata, {}
    if affine is not None and is_transposed:
        affine @= type(affine).permutation()
    return nodata, convert_from_rasterio(rio.crs, affine, (gcps, rio.crs), rpcs)


def _read_band_values(array: Any, dimension: Any, name: str) -> list[Any] | None:
    """Return an attribute that rioxarray has for each band of the file, in the array's order."""
    values = np.ravel(np.array(array.attrs.get(name, ()), object)).tolist()
    numbers = array[dimension].to_numpy().tolist() if dimension in array.coords else []
    if numbers and set(numbers) <= set(range(1, len(values) + 1)):
        return [values[int(number) - 1] for number in numbers]
    return values if len(values) == array.sizes[dimension] else None


def _read_band_fields(array: Any, dimension: Any) -> dict[str, Any]:
    """Return the `ImageMetadata` fields that have an entry for each band."""
    count, fields = array.sizes.get(dimension, 1), dict[str, Any]()
    if dimension in array.coords and array[dimension].dtype.kind in "OUT":
        fields["band_names"] = tuple(map(str, array[dimension].to_numpy()))
    elif dimension is not None and (names := _read_band_values(array, dimension, "long_name")):
        fields["band_names"] = tuple(name or f"band_{index}" for index, name in enumerate(names))
    for name, shared_name, default in (("scales", "scale_factor", 1), ("offsets", "add_offset", 0)):
        if dimension is not None and (values := _read_band_values(array, dimension, name)):
            fields[name] = tuple(map(float, values))
        elif shared_name in (*array.attrs, *array.encoding):  # In the latter, it has been applied.
            fields[name] = (float(array.attrs.get(shared_name, default)),) * count
    return fields


def _has_alpha(array: Any, axis: int) -> bool:
    """Apply the rule for files to an array from rioxarray, which drops color tags."""
    is_tagged = array.dtype == np.uint8 and array.shape[axis] == 4  # GDAL's default.
    if path := _get_source_path(array):
        with suppress(AttributeError, IndexError, TypeError), open_dataset(path) as dataset:
            is_tagged = dataset.colorinterp[array.band.data[-1] - 1].name == "alpha"
    if not is_tagged or array.ndim != 3 or array.shape[axis] == 1:
        return False
    alpha = array.variable[(slice(None),) * axis + (-1,)]
    rows = np.linspace(0, len(alpha) - 1, _ALPHA_SAMPLE_ROWS).astype(int)
    return is_mostly_opaque([alpha[np.unique(rows)].to_numpy()])


def _mask_values(
    nodata: Any, color_axis: int | None, alpha_axis: int | None, values: ImageArray
) -> ImageArray:
    if alpha_axis is not None:
        return split_alpha(values, alpha_axis)
    return mask_value(values, np.asarray(nodata).item(), color_axis)


def open_data_array(array: Any, request: ReadRequest) -> LazyImage:
    """Resolve the axes, no-data and metadata of a DataArray, without reading all its values."""
    if hasattr(array, "data_vars"):
        raise TypeError(
            f"Expected a DataArray, but got a Dataset of {list(array.data_vars)}. Select one "
            "variable, or stack them as bands with to_dataarray()."
        )
    if request.as_labels:  # rioxarray opens a label raster with a band dimension of length 1.
        array = array.squeeze(
            [name for name in list_channel_dimensions(array) if array.sizes[name] == 1]
        )
    channel_axis = None if request.as_labels else _find_channel_dimension(array, request)
    axis = find_channel_axis(array.shape, channel_axis, request.spatial_shape)
    dimensions = [name for index, name in enumerate(array.dims) if index != axis]
    nodata, fields = _ask_rioxarray(array, *dimensions[-2:])
    fields["extents"] = extents = tuple(_compute_extent(array, name) for name in dimensions)
    if fields.get("crs") or any(str(name).lower() in _ANGLE_DIMENSIONS for name in dimensions):
        fields["pixel_size"] = fields.get("pixel_size") if len(dimensions) == 2 else None
    elif all(extents):
        steps = (abs(each[2] - each[1]) / array.sizes[each[0]] for each in extents if each)
        fields["pixel_size"] = tuple(steps)

    band_fields = _read_band_fields(array, None if axis is None else array.dims[axis])
    is_raster = fields.get("crs") or "rasterio_dtype" in array.encoding
    shape, alpha_axis, color_axis = list(array.shape), None, None
    if axis is not None and is_raster and request.version > 2 and _has_alpha(array, axis):
        alpha_axis, shape[axis] = axis, shape[axis] - 1
        band_fields = {name: values[:-1] for name, values in band_fields.items()}
    if axis is not None and fields.get("crs") and shape[axis] > 1:
        # Without color tags, GDAL's default applies: three uint8 bands are RGB.
        color_axis = axis if array.dtype == np.uint8 and shape[axis] == 3 else None
        may_be_rgba = request.version < 3 and array.dtype == np.uint8 and shape[axis] == 4
        fields["is_color"] = None if may_be_rgba else color_axis is not None

    # The variable, unlike its `data`, reads a file only where it is sliced.
    values = array.data if array.chunks else array.variable
    if alpha_axis is not None or (nodata is not None and nodata == nodata):
        convert = partial(_mask_values, nodata, color_axis, alpha_axis)
        if not array.chunks:
            values = ConvertedArray(values, convert, tuple(shape))
        else:
            whole = {} if color_axis is None and alpha_axis is None else {axis: -1}
            values, meta = values.rechunk(whole), np.ma.empty((0,) * array.ndim, array.dtype)
            chunks = [(shape[i],) if i in whole else each for i, each in enumerate(values.chunks)]
            values = values.map_blocks(convert, chunks=tuple(chunks), meta=meta)
    return LazyImage(values, axis, ImageMetadata(**fields, **band_fields))
