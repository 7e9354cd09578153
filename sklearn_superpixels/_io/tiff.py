"""TIFF stacks and plain TIFF images, through tifffile."""

import math
from typing import Any

import numpy as np

from .._utils.arrays import ImageArray
from .arrays import invert_values, mask_pixels, mask_value
from .axes import Shape, find_file_channel_axes
from .limits import check_size
from .metadata import ImageMetadata, LazyImage
from .orientation import apply_orientation, is_transposing
from .raster import is_mostly_opaque

_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113)  # GeoTIFF's, then GDAL's own.
_GDAL_COMPRESSIONS = ("ADOBE_DEFLATE", "DEFLATE", "JPEG", "LZW", "NONE", "PACKBITS", "ZSTD")
_UNCALIBRATED_KINDS = ("generic", "shaped", "uniform")  # Their resolution is a print size.


class TiffStack:
    """The full-resolution pages of an open TIFF, with tifffile's letter for each axis."""

    def __init__(self, tiff: Any) -> None:
        full_series = (series for series in tiff.series if not series.keyframe.is_reduced)
        self.tiff, self.first = tiff, next(full_series, tiff.series[0])
        self.page = self.first.keyframe
        # Pages that were written one at a time, and the positions of a scan, are separate series.
        self.series = [
            series
            for series in tiff.series
            if series.shape == self.first.shape and not series.keyframe.is_mask
        ]
        self.axes, self.shape = self.first.axes, self.first.shape
        if len(self.series) > 1:
            self.axes, self.shape = "I" + self.axes, (len(self.series), *self.shape)
        orientation = self.page.tags.valueof("Orientation", 1)
        self.orientation = int(orientation) if orientation in range(2, 9) else None
        self.photometric = getattr(self.page.photometric, "name", None)

    @property
    def is_single_page(self) -> bool:
        return set(self.axes) <= set("YXS")

    @property
    def is_from_gdal(self) -> bool:
        """Whether the file has georeferencing, GDAL's metadata or a mask page."""
        has_tags = any(code in self.page.tags for code in _GDAL_TAGS)
        return has_tags or any(series.keyframe.is_mask for series in self.tiff.series)

    @property
    def is_plain(self) -> bool:
        """Whether GDAL would give the same pixels, and so can read windows in place of tifffile."""
        is_whole_bytes = self.page.bitspersample == 8 * self.page.dtype.itemsize
        is_supported = self.page.compression.name in _GDAL_COMPRESSIONS and is_whole_bytes
        has_alpha_tag = self.page.extrasamples[-1:] in ((1,), (2,))
        needs_changes = self.orientation or has_alpha_tag or self.photometric == "PALETTE"
        return is_supported and not needs_changes and self.page.index == 0

    @property
    def needs_color_conversion(self) -> bool:
        if self.photometric == "YCBCR":  # The JPEG decoder converts to RGB itself.
            return "JPEG" not in self.page.compression.name
        if self.photometric == "PALETTE":  # At 16 bits it is a display table for intensities.
            return bool(self.page.bitspersample <= 8)
        return self.photometric in ("SEPARATED", "CIELAB")

    def get_pixel_size(self, spatial_axes: str) -> tuple[float, ...] | None:
        """Return the calibrated size along `spatial_axes`, if all have one in the same unit."""
        if self.first.kind in _UNCALIBRATED_KINDS:
            return None
        sizes, units = dict(self.first.coord_scales), dict(self.first.coord_units)
        if self.first.kind == "imagej" and "X" in units and "Z" not in sizes:
            # ImageJ omits a slice spacing of 1, in the unit of the resolution.
            sizes["Z"], units["Z"] = sizes["X"] * self.page.resolution[0], units["X"]
        used_units = {units.get(axis) for axis in spatial_axes}
        if len(used_units) > 1 or used_units & {None, "pixel"}:
            return None
        if is_transposing(self.orientation):
            sizes["Y"], sizes["X"] = sizes["X"], sizes["Y"]
        return tuple(abs(float(sizes[axis])) for axis in spatial_axes)

    def read_values(self, memory_map: bool = False) -> ImageArray:
        """Return the stored values, upright, and masked on GDAL's no-data value."""
        values = self.first.asarray(out="memmap" if memory_map else None)
        if len(self.series) > 1:
            values = np.stack([values, *(series.asarray() for series in self.series[1:])])
        if "GDAL_NODATA" in self.page.tags:
            values = mask_value(values, float(self.page.tags["GDAL_NODATA"].value))
        y_axis, x_axis = self.axes.find("Y"), self.axes.find("X")
        return apply_orientation(values, self.orientation, y_axis, x_axis)

    def _has_alpha(self, values: ImageArray) -> bool:
        # tifffile tags the last of any four samples as alpha. An array that it stored in another
        # layout than 8-bit RGBA is more likely to be four channels of data.
        is_plain_rgba = values.dtype == np.uint8 and self.axes.endswith("S")
        return is_plain_rgba or self.first.kind != "shaped" or is_mostly_opaque([values[..., -1]])

    def read_image(
        self, channel_axis: Any, spatial_shape: Shape | None, windowed: bool
    ) -> LazyImage:
        """Read the image, channels last. If `windowed`, an uncompressed one is memory-mapped."""
        channel_axes = find_file_channel_axes(self.axes, self.shape, channel_axis, spatial_shape)
        spatial_axes = [axis for axis in range(len(self.axes)) if axis not in channel_axes]
        n_channels = math.prod(self.shape[axis] for axis in channel_axes)
        memory_map = windowed and len(self.series) == 1 and self.first.dataoffset is not None
        if not memory_map:
            check_size(tuple(self.shape[axis] for axis in spatial_axes), n_channels)
        values = self.read_values(memory_map).transpose(*spatial_axes, *channel_axes)
        values = values.reshape(*values.shape[: len(spatial_axes)], n_channels)
        if self.photometric == "MINISWHITE":
            values = invert_values(values)

        channel_letters = "".join(self.axes[axis] for axis in channel_axes if self.shape[axis] > 1)
        has_alpha_tag = channel_letters == "S" and self.page.extrasamples[-1:] in ((1,), (2,))
        has_alpha = has_alpha_tag and self._has_alpha(values)
        if has_alpha:
            values = mask_pixels(values[..., :-1], values[..., -1] == 0)
        is_color = None
        if values.shape[-1] > 1 and set(channel_letters) & set("CS"):
            is_color = self.photometric in ("RGB", "YCBCR") and values.shape[-1] == 3
        names = self.first.coords.get("C") if channel_letters == "C" else None
        metadata = ImageMetadata(
            band_names=None if names is None else tuple(map(str, names)),
            pixel_size=self.get_pixel_size("".join(self.axes[axis] for axis in spatial_axes)),
            orientation=self.orientation,
            is_color=is_color,
            has_false_alpha=has_alpha_tag and not has_alpha,
        )
        return LazyImage(values, values.ndim - 1, metadata)
