"""Rasters as GDAL reads them, through rasterio: whole, or by windows."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.arrays import ImageArray, MaskArray
from .._utils.validation import import_extra
from .arrays import (
    WindowedArray,
    count_channels,
    invert_values,
    is_mostly_opaque,
    mask_pixels,
    match_nodata,
)
from .files import find_sidecar_files, list_vrt_sources, name_file_in_errors, read_signature
from .georeferencing import convert_from_rasterio, ignore_missing_georeferencing
from .metadata import ImageMetadata, LazyImage, ReadRequest
from .pyramids import SERIES_FIX, select_level, select_named_series

_RGB = ("red", "green", "blue")
# These drivers fetch their data from a server, or from wherever a catalog points.
_WEB_DRIVERS = frozenset((
    "DAAS", "EEDA", "EEDAI", "GDALG", "GTI", "GeoRaster", "HTTP", "KMLSUPEROVERLAY", "NGW",
    "OGCAPI", "PLMOSAIC", "PLSCENES", "PostGISRaster", "STACIT", "STACTA", "WCS", "WMS", "WMTS",
))  # fmt: skip
_WEB_SOURCE = re.compile(rf"^(?!/vsi)(.*https?://|({'|'.join(_WEB_DRIVERS)}):)", re.I | re.S)
_PICTURE_DRIVERS = ("AVIF", "BMP", "JP2OpenJPEG", "TGA")  # Pillow converts their color spaces.
_RAW_DRIVERS = ("EHdr", "ENVI", "GenBin", "PNM", "RST", "SAGA")
_MAX_HEADER_BYTES = 4096
# By default, GDAL fills the missing part of a truncated JPEG or PNG.
_STRICT_OPTIONS = frozendict(GDAL_ERROR_ON_LIBJPEG_WARNING=True, GDAL_PNG_WHOLE_IMAGE_OPTIM=False)


@cache
def _list_file_drivers() -> list[str]:
    with import_extra("rasterio", "io").Env() as environment:
        return [name for name in environment.drivers() if name not in _WEB_DRIVERS]


@contextmanager
def open_dataset(path: Path | str, level: int = 0) -> Iterator[Any]:
    """Open `path` with a driver for files. A file without georeferencing is valid input."""
    rasterio, drivers = import_extra("rasterio", "io"), _list_file_drivers()
    options = {"overview_level": level - 1} if level else {}
    with rasterio.Env(**_STRICT_OPTIONS):
        with ignore_missing_georeferencing():
            dataset = rasterio.io.DatasetReader(path, driver=drivers, **options)
        with dataset:
            yield dataset


def list_raster_files(path: Path) -> Iterator[Path]:
    """Yield the files that GDAL reads for `path`, through nested virtual rasters too."""
    pending, sources = [path], set[Path]()
    while pending:
        with suppress(OSError):
            found = set(map(Path, map(os.path.realpath, list_vrt_sources(pending.pop())))) - sources
            yield from (*(source, *find_sidecar_files(source)) for source in found)
            pending, sources = [*pending, *found], sources | found
    if not sources:
        with open_dataset(path) as dataset:
            yield from map(Path, dataset.files)


def _check_complete(path: Path, dataset: Any) -> None:
    """Raise if `dataset` is not one whole image. Some drivers fill or ignore the difference."""
    names = dataset.subdatasets if dataset.driver != "GTiff" else []
    if len(names) > 1 or dataset.count == 0:
        raise ValueError(f"it holds {len(names)} images, {names[:5]}. {SERIES_FIX}")
    if dataset.driver == "XYZ":  # It has no header, and absent points are no-data.
        has_line_end = np.memmap(path, mode="r")[-1] in b"\r\n"
        if not has_line_end and dataset.nodata is not None:
            raise ValueError("it is truncated: its last line has no end, and points are missing.")
    minimum = dataset.count * math.prod(dataset.shape) * np.dtype(dataset.dtypes[0]).itemsize
    maximum, header = minimum + _MAX_HEADER_BYTES, dataset.tags(ns="ENVI")
    if dataset.driver == "PCIDSK":  # Its header counts blocks of 512 bytes.
        minimum, maximum = 512 * int(read_signature(path)[16:32]), math.inf
    elif dataset.driver not in _RAW_DRIVERS or header.get("file_compression") == "1":
        return
    elif dataset.driver != "ENVI" or "major_frame_offsets" in header:
        minimum //= 8 if "NBITS" in dataset.tags(1, "IMAGE_STRUCTURE") else 1  # Packed bits.
    else:
        minimum = maximum = minimum + int(header.get("header_offset", 0))
    if not minimum <= (size := path.stat().st_size) <= maximum:
        cause = "truncated" if size < minimum else "padded, or holds further images"
        raise ValueError(f"it is {cause}: it has {size} bytes, but its header implies {minimum}.")


def _check_sources(path: Path, ancestors: tuple[Path, ...] = ()) -> None:
    """Raise if a source of a virtual raster is missing, incomplete or a web service."""
    for name, is_raw in list_vrt_sources(path).items():
        if _WEB_SOURCE.match(name) or (source := Path(name).resolve()) in ancestors:
            raise ValueError(f"its source {name} is a web service, or refers to itself.")
        if not is_raw and source.is_file():
            with name_file_in_errors(source):
                _check_sources(source, (*ancestors, source))
                with open_dataset(source) as dataset:
                    _check_complete(source, dataset)
        elif not source.exists() and not re.search(r"^/vsi|\w\w:", name):  # Not GDAL's syntax.
            raise ValueError(f"its source {name} is missing.")


def _select_dataset(path: Path, request: ReadRequest) -> Path | str:
    """Return GDAL's name of the requested series, after checking that it has the level."""
    name: Path | str = path
    if request.series is not None:
        with open_dataset(path) as dataset:
            names = dataset.subdatasets or [path]
        name = select_named_series(
            [(str(n).rpartition(":")[2].strip("/"), n) for n in names], request
        )
    if request.level:
        with open_dataset(name) as dataset:
            select_level([1, *dataset.overviews(1)], request)
    return name


def open_raster(path: Path, request: ReadRequest) -> LazyImage | None:
    """Open a file of GDAL's, unless Pillow reads all that it holds."""
    _check_sources(path)
    try:
        name = _select_dataset(path, request)
        with open_dataset(name, request.level) as dataset:
            if request.version > 2 and not request.level:
                _check_complete(path, dataset)
            array = RasterArray(name, dataset, request.as_labels, request.level)
            is_picture = dataset.driver in _PICTURE_DRIVERS and dataset.files == [str(path)]
    except OSError as error:
        if "not recognized as" not in str(error):
            raise
        return None
    is_plain = array.dtype == np.uint8 and array.metadata.is_color is not False
    if is_picture and is_plain and not request.level and not array.metadata._is_georeferenced:
        return None
    return LazyImage(array, 2 if array.ndim == 3 else None, array.metadata)


def _read_scattered_blocks(dataset: Any, band: int) -> Iterator[ImageArray]:
    """Yield every block of `band`, in an order whose first few blocks span the raster."""
    height, width = dataset.block_shapes[band - 1]
    n_columns = math.ceil(dataset.width / width)
    n_blocks = n_columns * math.ceil(dataset.height / height)
    for index in np.argsort(np.arange(n_blocks) * (math.sqrt(5) - 1) / 2 % 1):
        yield dataset.read(band, window=dataset.block_window(band, *divmod(index, n_columns)))


class RasterArray(WindowedArray):
    """A raster file as a lazy array (height, width, bands), whose slices are masked on no-data.

    Each read opens the file anew, so the array is thread-safe and picklable. With `as_labels`,
    a palette is not applied, and a single band has shape (height, width).
    """

    def __init__(self, path: Path | str, dataset: Any, as_labels: bool, level: int = 0) -> None:
        self.level = level
        # GDAL's PNM driver leaves the transform uninitialized unless there is a world file.
        has_world_file = any(name.lower().endswith(("w", ".wld")) for name in dataset.files)
        affine = dataset.transform if dataset.driver != "PNM" or has_world_file else None
        location = convert_from_rasterio(dataset.crs, affine, dataset.gcps, dataset.rpcs)
        self.path, trust_alpha = path, dataset.driver != "GTiff" and not any(location.values())
        tags = {
            band: tag.name for band, tag in zip(dataset.indexes, dataset.colorinterp, strict=True)
        }
        alpha_tags = [band for band, tag in tags.items() if tag == "alpha" and len(tags) > 1]
        alpha_bands = [
            band
            for band in alpha_tags
            if trust_alpha or is_mostly_opaque(_read_scattered_blocks(dataset, band))
        ]
        self._bands = [band for band in tags if band not in alpha_bands]
        is_rgb = sorted(tags[band] for band in self._bands) == sorted(_RGB)
        if is_rgb:
            self._bands.sort(key=lambda band: _RGB.index(tags[band]))
        self._select_mask(dataset, alpha_bands, is_rgb)
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        self._is_inverted = not as_labels and "MINISWHITE" in structure

        self._palette = None
        is_indexed = tags[self._bands[0]] == "palette" and len(self._bands) == 1
        # GDAL gives an inverted TIFF a gray palette, which would reduce 16 bits to 8.
        if (
            is_indexed
            and not as_labels
            and not (self._is_inverted and dataset.dtypes[0] != "uint8")
        ):
            colors = list(dataset.colormap(self._bands[0]).values())
            self._palette = np.array(colors, np.uint8)
        self._n_channels = n_channels = len(self._bands) if self._palette is None else 3
        self.shape = (
            dataset.shape if as_labels and n_channels == 1 else (*dataset.shape, n_channels)
        )
        self.ndim = len(self.shape)
        self.chunks = (*dataset.block_shapes[0], n_channels)[: self.ndim]
        self.dtype = np.dtype(dataset.dtypes[0] if self._palette is None else np.uint8)

        is_untagged = dataset.driver == "JP2OpenJPEG" and trust_alpha and n_channels < 5
        descriptions, scales, offsets = (
            tuple(values[band - 1] for band in self._bands)
            for values in (dataset.descriptions, dataset.scales, dataset.offsets)
        )
        names = tuple(name or f"band_{index}" for index, name in enumerate(descriptions))
        self.metadata = ImageMetadata(
            **location,
            band_names=names if any(descriptions) and self._palette is None else None,
            scales=scales if self._palette is None else None,
            offsets=offsets if self._palette is None else None,
            is_color=is_rgb or (None if len(self._bands) == 1 or is_untagged else False),
            is_lossy=dataset.driver == "JPEG"
            or structure.get("COMPRESSION", "").endswith("JPEG")
            or structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY",
            has_false_alpha=dataset.count in alpha_tags and dataset.count in self._bands,
        )

    def _select_mask(self, dataset: Any, alpha_bands: list[int], is_rgb: bool) -> None:
        """Select the sources of no-data. As in GDAL, a mask band overrides the others."""
        flags = [{flag.name for flag in dataset.mask_flag_enums[band - 1]} for band in self._bands]
        is_per_dataset = "per_dataset" in flags[0] and "alpha" not in flags[0]
        self._mask_bands = self._bands[:1] if is_per_dataset else [] if all(flags) else self._bands
        self._alpha_bands = [] if self._mask_bands else alpha_bands
        nodata = [dataset.nodatavals[band - 1] for band in self._bands]
        # With alpha, opaque black is data.
        is_overridden = self._mask_bands or (alpha_bands and nodata[0] == 0)
        self._nodata = [] if is_overridden or all(value is None for value in nodata) else nodata
        self._is_rgb = is_rgb

    def _find_missing_values(self, dataset: Any, window: Any, values: ImageArray) -> Any:
        """Return the mask of `values`, with one channel or one for each band, or None."""
        if self._mask_bands:
            return np.moveaxis(dataset.read_masks(self._mask_bands, window=window) == 0, 0, 2)
        if len(set(self._nodata)) > 1:
            bands = zip(np.moveaxis(values, 2, 0), self._nodata, strict=True)
            return np.dstack([match_nodata(band, nodata) for band, nodata in bands])
        # GDAL's own mask of a no-data value would decode the window a second time.
        return match_nodata(values, self._nodata[0]) if self._nodata else None

    def _read_window(self, dataset: Any, window: Any) -> ImageArray:
        (top, bottom), (left, right) = window
        values = np.empty((bottom - top, right - left, len(self._bands)), dataset.dtypes[0])
        if values.size == 0:
            return np.empty((*values.shape[:2], self._n_channels), self.dtype)
        dataset.read(self._bands, window=window, out=np.moveaxis(values, 2, 0))
        no_data: MaskArray = np.zeros(values.shape[:2], bool)
        for band in self._alpha_bands:
            no_data |= dataset.read(band, window=window) == 0
        missing = self._find_missing_values(dataset, window, values)
        if missing is not None and (self._is_rgb or missing.shape[2] == 1):
            # A color whose red, green or blue equals the no-data value is still a color.
            no_data, missing = no_data | (count_channels(missing) == missing.shape[2]), None
        if self._palette is not None:
            colors = self._palette.take(values[..., 0].astype(np.intp), axis=0, mode="clip")
            values, no_data = colors[..., :3], no_data | (colors[..., 3] == 0)
        elif self._is_inverted:
            values = invert_values(values)
        if missing is None or not missing.any():
            return mask_pixels(values, no_data)
        missing[no_data] = True
        return np.ma.masked_array(values, missing)

    def __getitem__(self, index: slice | tuple[slice, ...]) -> ImageArray:
        index = index if isinstance(index, tuple) else (index,)
        rows, columns, bands = (*index, slice(None), slice(None), slice(None))[:3]
        spans = range(self.shape[0])[rows], range(self.shape[1])[columns]
        if any(span.step != 1 for span in spans):
            raise IndexError(f"A raster window needs slices with a step of 1; got {index}.")
        window = tuple((span.start, span.start + len(span)) for span in spans)
        with name_file_in_errors(Path(self.path)), open_dataset(self.path, self.level) as dataset:
            return self._read_window(dataset, window)[..., bands if self.ndim == 3 else 0]
