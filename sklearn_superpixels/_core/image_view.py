"""`open_image`, and the lazy image that it returns."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._io.axes import ChannelAxis
from .._io.files import is_image_view, is_path
from .._io.georeferencing import Transform
from .._io.limits import check_size
from .._io.metadata import ImageMetadata, LazyImage, ReadRequest
from .._io.pyramids import MissingLevelError
from .._io.views import move_channels_last, open_level, stack_bands
from .._utils.arrays import ImageArray
from .._utils.validation import InvalidParameter, check_int, check_real
from .containers import set_public_module
from .persistence import VersionedState


@set_public_module
class ImageView(VersionedState):
    """An image and its metadata, as `open_image` and `datasets.extract_labeled_windows` give it.

    It is accepted wherever an image is. Slicing it reads that window as an array with any
    channels last, which is masked on no-data.

    Parameters
    ----------
    source : path, array or mapping of str to ImageView
        Where the pixels are read from.
    series : int or str, optional
        The series of a file.
    level : int, default=0
        The pyramid level of a file.
    channel_axis : "auto", int, str or None, default="auto"
        The channel axis of `source`.
    properties : dict, optional
        The metadata of an array.
    """

    def __init__(
        self,
        source: Any,
        series: int | str | None = None,
        level: int = 0,
        channel_axis: ChannelAxis = "auto",
        properties: dict[str, Any] | None = None,
    ) -> None:
        self.source, self.series, self.level = source, series, level
        self.channel_axis, self.properties = channel_axis, properties

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in ("_header", "_windows")}

    @property
    def _reads_files(self) -> bool:
        if isinstance(self.source, Mapping):
            return any(band._reads_files for band in self.source.values())
        return is_path(self.source)

    def _open(self, request: ReadRequest) -> LazyImage:
        """Do what `open_source` does for other images."""
        if isinstance(self.source, Mapping):
            is_header = request.access == "header"
            items = self.source.items()
            return stack_bands({k: v._header if is_header else v._open(request) for k, v in items})
        request = request._replace(
            channel_axis=self.channel_axis, spatial_shape=None, series=self.series, level=self.level
        )
        image = open_level(self.source, request)
        return image._replace(metadata=replace(image.metadata, path=None, **self.properties or {}))

    @cached_property
    def _header(self) -> LazyImage:
        image = self._open(ReadRequest(access="header"))
        if image.array.dtype == bool:  # Only decoding shows the channels and dtype of a picture.
            image = self._open(ReadRequest(access="windows"))
        zero = np.broadcast_to(np.zeros((), image.array.dtype), image.array.shape)
        return image._replace(array=zero)

    @cached_property
    def _windows(self) -> Any:
        return move_channels_last(self._open(ReadRequest(access="windows")))

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape, followed by the number of channels if there are several."""
        n_channels = self._header.n_channels
        return (*self._header.shape, n_channels) if n_channels > 1 else self._header.shape

    @property
    def ndim(self) -> int:
        """The length of `shape`."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the pixels."""
        return np.dtype(self._header.array.dtype)

    @property
    def crs(self) -> str | None:
        """The coordinate reference system, as well-known text."""
        return self._header.metadata.crs

    @property
    def transform(self) -> Transform | None:
        """The affine map from (column, row) to the CRS, or else to pixels at full resolution."""
        return self._header.metadata.transform

    @property
    def pixel_size(self) -> tuple[float, ...] | None:
        """The size of a pixel along each spatial axis, in the unit of the CRS or in micrometers."""
        return self._header.metadata.pixel_size

    @property
    def band_names(self) -> tuple[str, ...] | None:
        """The name of each band."""
        return self._header.metadata.band_names

    def __getitem__(self, index: Any) -> ImageArray:
        index = index if isinstance(index, tuple) else (index,)
        if self._header.n_channels == 1:
            index = (*index, 0) if any(each is ... for each in index) else (*index, ..., 0)
        return np.asanyarray(self._windows[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ImageArray:
        check_size(self._header.shape, self._header.n_channels)
        return np.array(self[...], dtype, copy=copy or None)

    def __repr__(self) -> str:
        return f"ImageView(shape={self.shape}, dtype={self.dtype}, level={self.level})"


def make_array_view(
    values: ImageArray, channel_axis: int | None, metadata: ImageMetadata
) -> ImageView:
    """Return `values`, which are in memory, as an image with `metadata`."""
    fields = replace(metadata, path=None, digest=None, sample=None, orientation=None)
    properties = {name: value for name, value in vars(fields).items() if value is not None}
    return ImageView(values, channel_axis=channel_axis, properties=properties)


def _list_levels(first: ImageView) -> list[ImageView]:
    levels = [first]
    with suppress(MissingLevelError):
        for level in itertools.count(1) if is_path(first.source) else ():
            view = ImageView(first.source, first.series, level, first.channel_axis)
            _ = view.shape  # Reading the header raises beyond the last level.
            levels.append(view)
    return levels


def _find_nearest_level(first: ImageView, pixel_size: float) -> ImageView:
    if first.pixel_size is None:
        raise InvalidParameter(
            f"pixel_size={pixel_size:g} needs an image that states its own in a unit of length. "
            "Pass level instead."
        )
    levels = _list_levels(first)
    sizes = [math.sqrt(math.prod((each.pixel_size or ())[-2:])) for each in levels]
    return levels[np.abs(np.log(np.divide(sizes, pixel_size))).argmin()]


def open_image(
    source: Any,
    series: int | str | None = None,
    level: int | None = None,
    pixel_size: float | None = None,
    *,
    channel_axis: ChannelAxis = "auto",
) -> ImageView:
    """Open one image of a file at one resolution, or several band files, without reading pixels.

    A level keeps its transform to full resolution. Annotations are read, and polygons written, in
    the coordinates of the CRS or else in pixels at full resolution.

    Parameters
    ----------
    source : path, array or mapping of str to path
        Any image, such as OME-TIFF, SVS, a GeoTIFF with overviews or an OME-Zarr directory. A
        mapping stacks images on one grid as bands, under its keys.
    series : int or str, optional
        The index or name of the image, in a file that holds several.
    level : int, optional
        The pyramid level or overview. 0 is full resolution, and -1 the coarsest.
    pixel_size : float, optional
        In place of `level`, select the level nearest to this size. It is in the unit of the CRS,
        or in micrometers. Nothing is resampled.
    channel_axis : "auto", int, str or None, default="auto"
        The channel axis, where `source` does not state it.

    Returns
    -------
    ImageView
        Every function and estimator accepts it as an image.

    Raises
    ------
    ValueError
        If the file lacks the series or level, or the bands lie on different grids.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_superpixels import open_image
    >>> image = open_image({"red": np.zeros((40, 50)), "nir": np.ones((40, 50))})
    >>> image.shape, image.band_names, image[0, 0].tolist()
    ((40, 50, 2), ('red', 'nir'), [0.0, 1.0])
    """
    if level is not None and pixel_size is not None:
        raise InvalidParameter(f"Pass level or pixel_size; got {level!r} and {pixel_size!r}.")
    level = None if level is None else check_int(level, "level", -(2**31))
    series = series if series is None or isinstance(series, str) else check_int(series, "series", 0)
    if isinstance(source, list | tuple) and source and all(map(is_path, source)):
        raise InvalidParameter('Give band files their names, as in {"red": "B04.tif", ...}.')
    if is_image_view(source):
        if (series, level, pixel_size) == (None, None, None):
            return source
        series = source.series if series is None else series
        source, channel_axis = source.source, source.channel_axis
    if isinstance(source, Mapping) and not hasattr(source, "data_vars"):
        if not source:
            raise InvalidParameter("source is an empty mapping; it needs at least one band.")
        options = series, level, pixel_size
        bands = {
            str(k): open_image(v, *options, channel_axis=channel_axis) for k, v in source.items()
        }
        view = ImageView(bands, series, next(iter(bands.values())).level)
    elif not is_path(source) and (series or level not in (None, 0, -1)):
        raise InvalidParameter(f"series and level need a file; got a {type(source).__name__}.")
    else:
        source = Path(source).absolute() if is_path(source) else source
        view = ImageView(source, series, max(level or 0, 0), channel_axis)
        if pixel_size is not None:
            view = _find_nearest_level(view, check_real(pixel_size, "pixel_size", 0, strict=True))
        elif level is not None and level < 0:
            levels = _list_levels(view)
            view = levels[check_int(level, "level", -len(levels))]
    _ = view.shape  # Reading the header checks the arguments.
    return view
