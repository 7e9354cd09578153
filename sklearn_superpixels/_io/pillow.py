"""Pillow images, and the files that Pillow opens."""

from pathlib import Path
from typing import Any

import numpy as np

from .._utils.arrays import ClassArray, ImageArray
from .._utils.validation import import_extra
from .arrays import mask_pixels
from .limits import check_size
from .metadata import ImageMetadata, LazyImage
from .orientation import apply_orientation

_GRAY_MODES = ("1", "L", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_ORIENTATION_TAG = 274


def is_pillow_image(source: Any) -> bool:
    return hasattr(source, "getbands")


def open_with_pillow(path: Path) -> Any:
    return import_extra("PIL.Image", "io").open(path)


def get_orientation(image: Any) -> int | None:
    """Return the EXIF orientation, unless it is absent or 1. A PNG is decoded to find it."""
    orientation = image.getexif().get(_ORIENTATION_TAG)
    return orientation if orientation in range(2, 9) else None


def is_lossy(image: Any) -> bool:
    """Return whether `image` was opened from a file with lossy compression."""
    if image.format == "WEBP" and image.filename:
        return b"VP8L" not in Path(image.filename).read_bytes()  # The chunk of lossless data.
    return image.format in ("AVIF", "JPEG", "MPO")


def _is_16_bit_png(path: Path) -> bool:
    """Read the bit depth from the header. Pillow keeps only the high byte of 16-bit color."""
    with path.open("rb") as file:
        return file.read(25)[-1] == 16


def _decode(image: Any) -> tuple[Any, int | None]:
    """Load `image`, and return it with the orientation that remains to be applied."""
    check_size(image.size[::-1])
    image.load()  # This applies and removes the orientation of a TIFF.
    return image, get_orientation(image)


def _split_alpha(values: ImageArray) -> ImageArray:
    return mask_pixels(values[..., :-1], values[..., -1] == 0)


def _convert_to_gray_or_rgb(image: Any) -> ImageArray:
    if image.mode in _GRAY_MODES:
        values, transparent_value = np.asarray(image), image.info.get("transparency")
        if transparent_value is None:
            return values[..., None]
        return mask_pixels(values[..., None], values == transparent_value)
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return _split_alpha(np.asarray(image.convert("LA" if image.mode == "LA" else "RGBA")))


def convert_pillow_image(image: Any, path: Path | None = None) -> LazyImage:
    """Return the upright pixels, (height, width, 1 or 3). `path` is the file of `image`."""
    if path and image.format == "PNG" and image.mode not in _GRAY_MODES and _is_16_bit_png(path):
        check_size(image.size[::-1])
        content = path.read_bytes()
        values = import_extra("imagecodecs", "io").png_decode(content)
        values = values if values.shape[2] == 3 else _split_alpha(values)
        orientation = get_orientation(image) if b"eXIf" in content else None
    else:
        image, orientation = _decode(image)
        values = _convert_to_gray_or_rgb(image)
    return LazyImage(
        apply_orientation(values, orientation), 2, ImageMetadata(orientation=orientation)
    )


def convert_pillow_labels(image: Any) -> tuple[ClassArray, int | None]:
    """Return the upright stored values, which for a palette are indices, and the orientation."""
    image, orientation = _decode(image)
    labels = np.asarray(image)
    return apply_orientation(
        labels[..., 0] if image.mode == "LA" else labels, orientation
    ), orientation
