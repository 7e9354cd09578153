"""Pillow images, and the files that Pillow opens."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.arrays import ImageArray
from .._utils.validation import import_extra
from .arrays import mask_pixels, split_alpha
from .files import find_sidecar_files
from .limits import check_size
from .metadata import ImageMetadata, LazyImage, ReadRequest
from .orientation import apply_orientation, is_transposing
from .raster import RasterArray, open_dataset, open_raster

_GRAY_MODES = ("1", "L", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_ORIENTATION_TAG = 274
_LAYERED_FORMATS = ("MPO", "PSD", "TIFF")  # Their further frames are previews or layers.
_STUB_FORMATS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow only identifies these.


def is_pillow_image(source: Any) -> bool:
    return hasattr(source, "getbands")


def _get_orientation(image: Any, path: Path | None = None) -> int | None:
    """Return the EXIF orientation, unless it is absent or 1."""
    # Pillow would decode a whole PNG, in case the chunk follows the pixels.
    if path and image.format == "PNG" and image.tile and b"eXIf" not in path.read_bytes():
        return None
    orientation = image.getexif().get(_ORIENTATION_TAG)
    return orientation if orientation in range(2, 9) else None


def _is_lossy(image: Any) -> bool:
    if image.format == "WEBP" and image.filename:  # Pillow does not report the kind of chunk.
        with open_dataset(Path(image.filename)) as dataset:
            return RasterArray(Path(image.filename), dataset, as_labels=True).metadata.is_lossy
    return image.format in ("AVIF", "JPEG", "MPO")


def _decode_at_full_depth(image: Any, path: Path, request: ReadRequest) -> ImageArray | None:
    """Decode the files whose values Pillow would rescale: 16-bit color PNG and ASCII PPM."""
    codec, _, offset, arguments = image.tile[0] if image.tile else ("", None, 0, "")
    if image.format == "PNG" and image.mode not in _GRAY_MODES and ";16" in str(arguments):
        values = import_extra("imagecodecs", "io").png_decode(path.read_bytes())
        return np.asanyarray(values if values.shape[2] == 3 else split_alpha(values))
    if codec != "ppm_plain" or image.mode == "1" or request.version < 3:
        return None
    numbers = re.sub(rb"#.*", b"", path.read_bytes()[offset:]).split()
    if len(numbers) != (count := image.height * image.width * len(image.getbands())):
        raise ValueError(f"it is truncated or padded: it has {len(numbers)} values, not {count}.")
    return np.array(numbers, np.min_scalar_type(arguments[-1])).reshape(*image.size[::-1], -1)


def _decode(image: Any, as_labels: bool) -> ImageArray:
    """Return (height, width, channels): gray or RGB, or the stored values if `as_labels`."""
    image.load()  # This applies and removes the orientation of a TIFF.
    if image.mode in _GRAY_MODES:
        values, transparent_value = np.asarray(image)[..., None], image.info.get("transparency")
        # Masks often have a transparent background, which is a class.
        if transparent_value is None or (as_labels and not transparent_value):
            return values
        return mask_pixels(values, values[..., 0] == transparent_value)
    if as_labels:
        return np.atleast_3d(np.asarray(image))
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return split_alpha(np.asarray(image.convert("LA" if image.mode == "LA" else "RGBA")))


def convert_pillow_image(image: Any, request: ReadRequest, path: Path | None = None) -> LazyImage:
    """Return the upright pixels, channels last. `path` is the file that `image` was opened from."""
    if request.access == "header":
        orientation = _get_orientation(image, path)
        shape = image.size if is_transposing(orientation) else image.size[::-1]
        return LazyImage.from_header(shape, ImageMetadata(orientation=orientation))
    check_size(image.size[::-1])
    values = _decode_at_full_depth(image, path, request) if path else None
    values = _decode(image, request.as_labels) if values is None else values
    orientation, is_lossy = _get_orientation(image, path), request.as_labels and _is_lossy(image)
    metadata = ImageMetadata(orientation=orientation, is_lossy=is_lossy)
    return LazyImage(apply_orientation(values, orientation), 2, metadata)


def _needs_gdal_for_netpbm(image: Any, path: Path) -> bool:
    """Return whether Pillow would rescale the values, or ignore data that follows them."""
    codec, _, offset, _ = image.tile[0]
    size = image.height * image.width * {"I": 2, "RGB": 3}.get(image.mode, 1)
    is_binary = codec == "raw" and image.mode in ("I", "L", "RGB")
    return codec == "ppm" or (is_binary and path.stat().st_size != offset + size)


def open_picture(path: Path, request: ReadRequest) -> LazyImage | None:
    """Open a file of Pillow's, through GDAL if sidecar files add to it."""
    pillow = import_extra("PIL.Image", "io")
    try:
        image = pillow.open(path)
    except pillow.UnidentifiedImageError:
        return None
    with image:
        if image.format in _STUB_FORMATS:
            return None
        has_frames = image.format not in _LAYERED_FORMATS and getattr(image, "is_animated", False)
        if has_frames and request.version > 2:
            raise ValueError(
                f"it has {image.n_frames} frames. Pass them as a batch, with "
                "PIL.ImageSequence.Iterator, or pass one of them as a Pillow image."
            )
        if image.format == "PPM" and _needs_gdal_for_netpbm(image, path):
            return open_raster(path, request)
        # GDAL ignores the orientation.
        if (
            image.format != "TIFF"
            and find_sidecar_files(path)
            and not _get_orientation(image, path)
        ):
            return open_raster(path, request) or convert_pillow_image(image, request, path)
        return convert_pillow_image(image, request, path)
