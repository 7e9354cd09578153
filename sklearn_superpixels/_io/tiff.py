"""TIFF files, through tifffile; GDAL reads GeoTIFFs and windows, and Pillow color spaces."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
lazy from xml.etree import ElementTree

import numpy as np

from .._utils.arrays import ImageArray
from .._utils.validation import import_extra
from .arrays import invert_values, is_mostly_opaque, mask_value, split_alpha
from .axes import find_file_channel_axes
from .files import find_sidecar_files, name_file_in_errors
from .limits import check_size
from .metadata import ImageMetadata, LazyImage, ReadRequest
from .orientation import apply_orientation, is_transposing
from .pillow import open_picture
from .pyramids import MICROMETERS
from .raster import open_raster
from .remapping import ChannelsLastArray
from .tiff_series import refuse_filling, select_series

_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)  # GeoTIFF's, GDAL's own, and RPCs.
_GDAL_COMPRESSIONS = ("ADOBE_DEFLATE", "DEFLATE", "JPEG", "LZW", "NONE", "PACKBITS", "ZSTD")
_ALPHA_SAMPLE_ROWS = 5
_UNCALIBRATED_KINDS = ("generic", "shaped", "uniform")  # Their resolution is a print size.


class TiffArray:
    """One level of a series, of which only the tiles in a window are decoded.

    Each read opens the file anew, so the array is thread-safe and picklable.
    """

    def __init__(self, path: Path, indices: tuple[int, int], series: Any) -> None:
        self.path, self.indices, self.shape, self.dtype = path, indices, series.shape, series.dtype
        self._nodata = series.keyframe.tags.valueof("GDAL_NODATA")

    def __getitem__(self, window: tuple[slice, ...]) -> ImageArray:
        tifffile, zarr = import_extra("tifffile", "io"), import_extra("zarr", "io")
        with (
            name_file_in_errors(self.path),
            tifffile.TiffFile(self.path) as tiff,
            tiff.series[self.indices[0]].aszarr(level=self.indices[1]) as store,
        ):
            values = zarr.open_array(store, mode="r")[window]
        return values if self._nodata is None else mask_value(values, float(self._nodata))


def _convert_values(is_inverted: bool, has_alpha: bool, values: ImageArray) -> ImageArray:
    values = invert_values(values) if is_inverted else values
    return split_alpha(values) if has_alpha else values


class TiffStack:
    """The pages of one level of an open TIFF, with tifffile's letter for each axis."""

    def __init__(self, tiff: Any, request: ReadRequest) -> None:
        self.tiff, self.request, self.series = tiff, request, select_series(tiff, request)
        self.first, self.page = self.series[0], self.series[0].keyframe
        self.indices = next(
            (index, position)
            for index, each in enumerate(tiff.series)
            for position, level in enumerate(each.levels)
            if level is self.first
        )
        self.axes, self.shape = self.first.axes, self.first.shape
        if len(self.series) > 1:
            self.axes, self.shape = "I" + self.axes, (len(self.series), *self.shape)
        self.is_single_page = set(self.axes) <= set("YXS")
        orientation = self.page.tags.valueof("Orientation", 1)
        self.orientation = int(orientation) if orientation in range(2, 9) else None
        self.photometric = getattr(self.page.photometric, "name", None)
        self.has_alpha_tag = self.page.extrasamples[-1:] in ((1,), (2,))
        self.ome_pixels = None
        if self.first.kind == "ome":
            elements = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
            self.ome_pixels = elements[self.indices[0]]

    def needs_gdal(self, path: Path) -> bool:
        """Return whether the file has georeferencing, GDAL's metadata or a mask."""
        has_mask = any(series.keyframe.is_mask for series in self.tiff.series)
        has_tags = any(code in self.page.tags for code in _GDAL_TAGS)
        # GDAL ignores the orientation.
        return has_tags or has_mask or (not self.orientation and bool(find_sidecar_files(path)))

    @property
    def is_plain(self) -> bool:
        """Whether GDAL would give the same pixels, and so can read windows in place of tifffile."""
        is_whole_bytes = self.page.bitspersample == 8 * self.page.dtype.itemsize
        is_supported = self.page.compression.name in _GDAL_COMPRESSIONS and is_whole_bytes
        is_converted = self.photometric not in ("MINISBLACK", "RGB", "YCBCR")
        is_inverted = self.photometric == "MINISWHITE" and self.page.dtype == np.uint16
        needs_changes = self.orientation or self.has_alpha_tag or is_converted != is_inverted
        return is_supported and not needs_changes and self.page.index == 0

    @property
    def needs_color_conversion(self) -> bool:
        if self.photometric == "YCBCR":  # The JPEG decoder converts to RGB itself.
            return "JPEG" not in self.page.compression.name
        if self.photometric == "PALETTE":  # In microscopy, it is a display table for intensities.
            is_microscopy = self.first.kind not in _UNCALIBRATED_KINDS and not self.is_single_page
            return bool(self.page.bitspersample <= 8) and not is_microscopy
        return self.photometric in ("SEPARATED", "CIELAB")

    def get_pixel_size(self, spatial_axes: str) -> tuple[float, ...] | None:
        """Return the calibrated size along `spatial_axes`, in micrometers if its unit is metric."""
        # Without a calibration, tifffile reports the print resolution.
        is_calibrated = self.first.kind not in _UNCALIBRATED_KINDS
        if self.ome_pixels is not None:
            is_calibrated = "PhysicalSizeX" in self.ome_pixels.attrib
        elif self.first.kind == "imagej":
            is_calibrated = "unit" in self.tiff.imagej_metadata
        if not is_calibrated:
            return None
        sizes, units = dict(self.first.coord_scales), dict(self.first.coord_units)
        if self.first.kind == "imagej" and "X" in units and "Z" not in sizes:
            # ImageJ omits a slice spacing of 1, in the unit of the resolution.
            sizes["Z"], units["Z"] = sizes["X"] * self.page.resolution[0], units["X"]
        for axis, unit in units.items():
            if unit in MICROMETERS:
                sizes[axis], units[axis] = sizes[axis] * MICROMETERS[unit], "micrometer"
        used_units = {units.get(axis) for axis in spatial_axes}
        if len(used_units) > 1 or used_units & {None, "pixel"}:
            return None
        if is_transposing(self.orientation):
            sizes["Y"], sizes["X"] = sizes["X"], sizes["Y"]
        return tuple(abs(float(sizes[axis])) for axis in spatial_axes)

    def _get_channel_names(self) -> tuple[str, ...] | None:
        names = self.first.coords.get("C")  # This prefers the wavelengths to the names.
        if self.ome_pixels is not None:
            given = [each.get("Name") for each in self.ome_pixels.findall("{*}Channel")]
            if any(given) and len(given) == self.shape[self.axes.index("C")]:
                names = [name or f"band_{index}" for index, name in enumerate(given)]
        return None if names is None else tuple(map(str, names))

    def _read_values(self, memory_map: bool) -> ImageArray:
        """Return the stored values, masked on GDAL's no-data value."""
        values = self.first.asarray(out="memmap" if memory_map else None)
        if len(self.series) > 1:
            values = np.stack([values, *(series.asarray() for series in self.series[1:])])
        if "GDAL_NODATA" in self.page.tags:
            values = mask_value(values, float(self.page.tags["GDAL_NODATA"].value))
        return np.asanyarray(values)

    def _has_alpha(self, values: Any) -> bool:
        # tifffile tags the last of any four samples as alpha. An array that it stored in another
        # layout than plain 8-bit RGBA is more likely to be four channels of data.
        kind, is_current = self.first.kind, self.request.version > 2
        is_array = kind == "shaped" or (is_current and self.page.software == "tifffile.py")
        is_rgba = values.dtype == np.uint8 and self.axes.endswith("S")
        is_in_doubt = (is_current and kind == "ome") or (is_array and not is_rgba)
        if not is_in_doubt or isinstance(values, np.ndarray):
            return not is_in_doubt or is_mostly_opaque([values[..., -1]])
        rows = np.unique(np.linspace(0, values.shape[-3] - 1, _ALPHA_SAMPLE_ROWS).astype(int))
        return is_mostly_opaque(values[..., row, :, -1] for row in rows.tolist())

    def read_image(self, path: Path) -> LazyImage:
        """Read the upright image, channels last. For windows, a tiled or raw one stays on disk."""
        request, axes = self.request, self.axes
        if request.as_labels:
            channel_axes = [len(axes) - 1] if axes.endswith("YXS") else []
        else:
            channel_axes = find_file_channel_axes(axes, self.shape, *request[:2])
        spatial_axes = [axis for axis in range(len(axes)) if axis not in channel_axes]
        n_channels = math.prod(self.shape[axis] for axis in channel_axes)
        is_contiguous = len(self.series) == 1 and self.first.dataoffset is not None
        is_lazy = request.access == "header" or (request.access == "windows" and self.page.is_tiled)
        values: Any
        if is_lazy and len(self.series) == 1 and not self.orientation:
            values = ChannelsLastArray(TiffArray(path, self.indices, self.first), channel_axes)
        else:
            if request.access == "header":
                values = np.broadcast_to(np.zeros((), self.first.dtype), self.shape)
            else:
                if not (memory_map := request.access == "windows" and is_contiguous):
                    check_size(tuple(self.shape[axis] for axis in spatial_axes), n_channels)
                values = self._read_values(memory_map)
            values = apply_orientation(values, self.orientation, axes.find("Y"), axes.find("X"))
            values = values.transpose(*spatial_axes, *channel_axes)
            values = values.reshape(*values.shape[: len(spatial_axes)], n_channels)
        metadata = ImageMetadata(
            pixel_size=self.get_pixel_size("".join(axes[axis] for axis in spatial_axes)),
            orientation=self.orientation,
            is_lossy=self.page.compression.name in ("JPEG", "OJPEG"),
        )
        if request.as_labels:
            return LazyImage(values, values.ndim - 1, metadata)

        letters = "".join(axes[axis] for axis in channel_axes if self.shape[axis] > 1)
        has_alpha_tag, is_color = letters == "S" and self.has_alpha_tag, None
        has_alpha = has_alpha_tag and self._has_alpha(values)
        convert = partial(_convert_values, self.photometric == "MINISWHITE", has_alpha)
        if isinstance(values, np.ndarray):
            values = convert(values)
        else:
            values = ChannelsLastArray(values.array, channel_axes, convert, n_channels - has_alpha)
        if values.shape[-1] > 1 and set(letters) & set("CS"):
            is_color = self.photometric in ("RGB", "YCBCR") and values.shape[-1] == 3
        metadata = replace(
            metadata,
            band_names=self._get_channel_names() if letters == "C" else None,
            is_color=is_color,
            has_false_alpha=has_alpha_tag and not has_alpha,
        )
        return LazyImage(values, values.ndim - 1, metadata)


def open_tiff(path: Path, request: ReadRequest) -> LazyImage | None:
    with refuse_filling(), import_extra("tifffile", "io").TiffFile(path) as tiff:
        stack = TiffStack(tiff, request._replace(level=0))
        is_first = stack.indices[0] == 0
        needs_gdal = stack.is_single_page and is_first and stack.needs_gdal(path)
        is_converted = stack.needs_color_conversion and not request.as_labels
        # GDAL also finds the overviews in a sidecar file, and applies a palette to them.
        is_overview = (
            request.level
            and stack.is_single_page
            and (needs_gdal or is_converted or Path(f"{path}.ovr").exists())
        )
        if request.level and not (is_overview and is_first):
            stack = TiffStack(tiff, request)
        if not stack.is_single_page or not is_first:
            if is_converted and request.version > 2:
                raise ValueError(
                    f"it has several pages in the color space {stack.photometric} (CMYK, palette "
                    "or the like). Save them as RGB, or pass them as an array."
                )
            return stack.read_image(path)
        if needs_gdal or is_overview:
            image = open_raster(path, request._replace(series=None))
        elif is_converted:
            image = open_picture(path, request)
        elif request.access == "windows" and stack.is_plain and not request.level:
            image = open_raster(path, request._replace(series=None))
        else:
            return stack.read_image(path)
        if image is None:
            return None
        fields: dict[str, Any] = {
            "pixel_size": image.metadata.pixel_size or stack.get_pixel_size("YX")
        }
        if not needs_gdal:  # The library that decodes a file must not change its metadata.
            fields.update(orientation=stack.orientation, scales=None, offsets=None)
        return image._replace(metadata=replace(image.metadata, **fields))


def list_tiff_files(path: Path) -> Iterator[Path]:
    """Yield the sidecar files of `path`, and the other files of an OME-TIFF set."""
    yield from find_sidecar_files(path)
    with import_extra("tifffile", "io").TiffFile(path) as tiff:
        for element in ElementTree.fromstring(tiff.ome_metadata or "<OME/>").findall(".//{*}UUID"):
            yield path.with_name(element.get("FileName", path.name))
