"""What a reader is asked for, and the record that every reader returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from .._utils.arrays import ImageArray, MaskArray
from .._utils.validation import InvalidParameter
from .axes import ChannelAxis, Shape, get_spatial_shape
from .georeferencing import Georeferencing, is_geographic

FORMAT_VERSION = 3  # Of pickles. 1 is release 0.1.0, which stored no version, and 2 is 0.2.0.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageProperties(Georeferencing):
    """What a source states about an image, and its results keep. A field is None if unstated."""

    digest: str | None = None  # SHA-256 of the file, or a digest of the pixels of an ImageView.
    orientation: int | None = None  # The EXIF orientation that reading applied, if it is not 1.
    pixel_size: tuple[float, ...] | None = None  # Along each spatial axis, in a unit of length.
    band_names: tuple[str, ...] | None = None
    scales: tuple[float, ...] | None = None  # A physical value is value * scale + offset.
    offsets: tuple[float, ...] | None = None
    # Of a file: some valid pixels, (count, channels), which save a later step from decoding it.
    sample: ImageArray | None = None


def get_properties(source: ImageProperties) -> dict[str, Any]:
    """Return the `ImageProperties` fields of `source`, as keyword arguments."""
    return {name: getattr(source, name) for name in ImageProperties.__dataclass_fields__}


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageMetadata(ImageProperties):
    """The properties of an image, and how it was stored."""

    path: Path | None = None
    is_color: bool | None = None  # False if the channels are tagged as anything but RGB.
    has_false_alpha: bool = False  # The last band is tagged as alpha, but holds data.
    is_lossy: bool = False  # Stated for label files only.

    def resolve_convert2lab(self, convert2lab: bool) -> bool:
        """Return `convert2lab`, or False if the channels are tagged as plain bands."""
        return convert2lab and self.is_color is not False

    def resolve_spacing(self, spacing: Any) -> Any:
        """Return `pixel_size` if `spacing` is "metadata", and otherwise `spacing` itself."""
        if not isinstance(spacing, str) or spacing != "metadata":
            return spacing
        if self.pixel_size is not None:
            return self.pixel_size
        source = self.path or "the image"
        if is_geographic(self.crs):
            raise InvalidParameter(
                f"spacing='metadata' needs a unit of length, but the pixel size of {source} is in "
                "degrees. Reproject it to a projected CRS, or pass spacing as numbers."
            )
        raise InvalidParameter(
            f"spacing='metadata' needs a pixel size for each spatial axis, but {source} has none. "
            "Pass spacing as numbers, or a calibrated GeoTIFF, OME-TIFF, ImageJ file or DataArray."
        )


NO_METADATA = ImageMetadata()


class ReadRequest(NamedTuple):
    """How to open an image."""

    channel_axis: ChannelAxis = "auto"  # Where the source does not state it.
    spatial_shape: Shape | None = None  # If known, it resolves ambiguous axes.
    access: Literal["header", "windows", "whole"] = "whole"  # What the caller will read.
    as_labels: bool = False  # Whether to keep the stored values, such as a palette's indices.
    version: int = FORMAT_VERSION  # A stored result reads its source as its own release did.
    series: int | str | None = None  # Of a file with several images.
    level: int = 0  # Of a pyramid.


class LazyImage(NamedTuple):
    """An image whose axes are resolved, and whose pixels may still be on disk."""

    array: Any  # Has shape, dtype and slicing; `load_array` converts it or a slice to NumPy.
    channel_axis: int | None
    metadata: ImageMetadata = NO_METADATA

    @classmethod
    def from_header(cls, shape: Shape, metadata: ImageMetadata) -> LazyImage:
        """Return a record without pixel values, of the spatial `shape`."""
        return cls(np.broadcast_to(False, shape), None, metadata)

    @property
    def shape(self) -> Shape:
        return get_spatial_shape(self.array.shape, self.channel_axis)

    @property
    def n_channels(self) -> int:
        return 1 if self.channel_axis is None else int(self.array.shape[self.channel_axis])


@dataclass(slots=True)
class Pixels:
    """A validated image."""

    values: ImageArray  # (depth, height, width, channels), in the user's dtype and layout.
    valid: MaskArray | None  # (depth, height, width); None if every pixel has data.
    shape: Shape  # Two or three spatial axes, as the user sees them.
    missing: MaskArray | None = None  # Like `values`: the bands of valid pixels that are estimates.
    metadata: ImageMetadata = NO_METADATA

    @property
    def n_channels(self) -> int:
        return int(self.values.shape[3])
