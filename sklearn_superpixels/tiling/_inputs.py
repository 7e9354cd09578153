"""Images and label maps as sources of windows, with their metadata."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
lazy import xarray

from .._io.axes import ChannelAxis
from .._io.data_arrays import is_data_array
from .._io.files import is_path
from .._io.georeferencing import check_same_grid
from .._io.masks import open_label_map
from .._io.metadata import ImageMetadata, ReadRequest
from .._io.readers import open_source
from .._utils.arrays import ImageArray, IndexArray
from ._output import UNFINISHED_LABEL
from ._strips import cache_strips
from ._windows import Source, Window


class DataArrayLayout(NamedTuple):
    """A DataArray without its values."""

    dims: tuple[Hashable, ...]
    spatial_dims: tuple[Hashable, ...]
    coordinates: Any  # An xarray Dataset.
    attrs: dict[str, Any]

    def wrap_window(self, values: ImageArray, window: Window) -> Any:
        """Return the `values` of `window` as that slice of the DataArray."""
        indexers = dict(zip(self.spatial_dims, window, strict=True))
        coords = self.coordinates.isel(indexers, missing_dims="ignore").coords
        return xarray.DataArray(np.asarray(values), coords, self.dims, attrs=self.attrs)


class LargeArray(NamedTuple):
    source: Source
    shape: tuple[int, ...]  # Without the channel axis.
    metadata: ImageMetadata
    layout: DataArrayLayout | None = None


def _check_array_or_path(array: Any, name: str) -> None:
    if not is_path(array) and not all(hasattr(array, each) for each in ("shape", "__getitem__")):
        raise TypeError(
            f"{name} must be a path, a DataArray, or a NumPy, Zarr or Dask array; got "
            f"{type(array).__name__}."
        )


def open_large_image(
    image: Any,
    channel_axis: ChannelAxis,
    labels: LargeArray | None = None,
    spatial_shape: tuple[int, ...] | None = None,
) -> LargeArray:
    _check_array_or_path(image, "image")
    opened = open_source(
        image, ReadRequest(channel_axis, labels.shape if labels else spatial_shape, "windows")
    )
    (array, axis, metadata), shape, layout = opened, opened.shape, None
    if labels is not None:
        if labels.shape != shape:
            raise ValueError(f"labels has shape {labels.shape}, but image has shape {array.shape}.")
        check_same_grid(labels.metadata, shape, metadata, shape, "labels")
    if is_data_array(image):
        spatial_dims = tuple(name for index, name in enumerate(image.dims) if index != axis)
        if axis is not None:  # Without its alpha band.
            image = image.isel({image.dims[axis]: slice(opened.n_channels)})
        layout = DataArrayLayout(image.dims, spatial_dims, image.coords.to_dataset(), image.attrs)
    return LargeArray(Source(cache_strips(array), axis), shape, metadata, layout)


def _convert_labels(labels: IndexArray, *_: Window) -> IndexArray:
    """Return a plain array with -1 on no-data."""
    if np.ma.is_masked(labels):
        labels = np.ma.filled(
            labels.astype(np.int64 if labels.dtype.kind == "u" else labels.dtype), -1
        )
    labels = np.asarray(labels)
    if (min_label := labels.min()) < -1:
        cause = ", the mark of a run that did not finish" * int(min_label == UNFINISHED_LABEL)
        raise ValueError(f"labels contains {min_label}{cause}. Segment the image again.")
    return labels


def open_labels(labels: Any) -> LargeArray:
    _check_array_or_path(labels, "labels")
    array, _, metadata = open_label_map(labels)
    if len(array.shape) not in (2, 3) or np.dtype(array.dtype).kind not in "iu":
        raise ValueError(
            f"labels must be a 2-D or 3-D integer array; got dtype {array.dtype} and shape "
            f"{array.shape}."
        )
    return LargeArray(Source(cache_strips(array), convert=_convert_labels), array.shape, metadata)
