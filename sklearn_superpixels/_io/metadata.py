"""What a file or a DataArray states about an image, besides its pixels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._utils.validation import InvalidParameter
from .georeferencing import Transform, is_geographic


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageMetadata:
    """The metadata of one image. A field is None where the source does not state it."""

    path: Path | None = None
    digest: str | None = None  # SHA-256 of the file at `path`.
    crs: str | None = None  # Well-known text.
    transform: Transform | None = None
    band_names: tuple[str, ...] | None = None
    pixel_size: tuple[float, ...] | None = None  # Along each spatial axis, in a unit of length.
    orientation: int | None = None  # The EXIF orientation that was applied, if it is not 1.
    is_color: bool | None = None  # False if the channels are tagged as anything but RGB.
    has_false_alpha: bool = False  # The last band is tagged as alpha, but holds data.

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


class LazyImage(NamedTuple):
    """An image whose axes are resolved, and whose pixels may still be on disk."""

    array: Any  # Has shape, dtype and slicing; `load_array` converts it or a slice to NumPy.
    channel_axis: int | None
    metadata: ImageMetadata = NO_METADATA
