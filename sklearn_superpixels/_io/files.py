"""Image and label files: the choice of a reader for each."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._utils.validation import import_extra
from .axes import Shape, check_channel_axis, find_channel_axis
from .errors import name_file_in_errors
from .georeferencing import Transform
from .limits import check_size
from .metadata import ImageMetadata, LazyImage
from .orientation import is_transposing
from .pillow import (
    convert_pillow_image,
    convert_pillow_labels,
    get_orientation,
    is_lossy,
    open_with_pillow,
)
from .raster import RasterArray, is_georeferenced, open_dataset
from .tiff import TiffStack

TIFF_SUFFIXES = (".btf", ".gtiff", ".lsm", ".stk", ".svs", ".tf2", ".tf8", ".tif", ".tiff")
_JPEG_2000_SUFFIXES = (".j2c", ".j2k", ".jp2", ".jpf", ".jpx")
_GDAL_SUFFIXES = (".bil", ".bip", ".bsq", ".img", ".vrt")
_PILLOW_SUFFIXES = (
    ".apng", ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm", ".pcx",
    ".pfm", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".sgi", ".tga", ".webp",
)  # fmt: skip
IMAGE_SUFFIXES = tuple(
    sorted((*TIFF_SUFFIXES, *_JPEG_2000_SUFFIXES, *_GDAL_SUFFIXES, *_PILLOW_SUFFIXES, ".npy"))
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LOSSY_TIFF_COMPRESSIONS = ("JPEG", "OJPEG")


class LabelFile(NamedTuple):
    """A label file as stored, upright."""

    array: Any  # As in `LazyImage`. It has a last axis of channels if the file has several.
    metadata: ImageMetadata
    is_lossy: bool = False
    has_channels: bool = False


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def compute_file_digest(path: Path) -> str:
    with name_file_in_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_sidecar_files(path: Path) -> list[Path]:
    """List the files next to `path` in which GDAL keeps its mask, no-data or georeferencing."""
    stem, suffix = os.path.splitext(path)
    world_suffixes = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld")
    names = [f"{path}.msk", f"{path}.aux.xml", *(stem + each for each in world_suffixes)]
    names += [stem + each.upper() for each in world_suffixes if suffix.isupper()]
    return [Path(name) for name in names if os.path.exists(name)]


def _is_tiff(path: Path) -> bool:
    """Return whether `path` is for tifffile. Vendors of microscopes use many suffixes for TIFF."""
    if path.suffix.lower() in _PILLOW_SUFFIXES:
        return False
    with path.open("rb") as file:
        return file.read(4) in _TIFF_SIGNATURES


def _open_tiff(path: Path) -> Any:
    return import_extra("tifffile", "io").TiffFile(path)


def _is_gdal_tiff(path: Path, stack: TiffStack) -> bool:
    # GDAL ignores the orientation, which therefore decides only if the file is not from GDAL.
    return stack.is_single_page and (
        stack.is_from_gdal or (not stack.orientation and bool(find_sidecar_files(path)))
    )


def _is_gdal_image(path: Path) -> bool:
    """Return whether a file that is not a TIFF has content that Pillow would lose."""
    suffix = path.suffix.lower()
    if suffix in _GDAL_SUFFIXES:
        return True
    if suffix in _JPEG_2000_SUFFIXES:
        with open_dataset(path) as dataset:
            return is_georeferenced(dataset) or dataset.dtypes[0] != "uint8" or dataset.count > 4
    has_sidecar_files = bool(find_sidecar_files(path))
    if not has_sidecar_files and suffix not in (".pgm", ".pnm", ".ppm"):
        return False
    with open_with_pillow(path) as image:
        # Pillow's "ppm" decoder rescales the values of any depth but 8 bits, or 16 bits of gray.
        is_rescaled = image.format == "PPM" and image.tile[0].codec_name == "ppm"
        return is_rescaled or (has_sidecar_files and not get_orientation(image))


def _open_raster(path: Path, *, as_labels: bool = False) -> RasterArray:
    with open_dataset(path) as dataset:
        trust_alpha = dataset.driver != "GTiff" and not is_georeferenced(dataset)
        return RasterArray(path, dataset, as_labels=as_labels, trust_alpha=trust_alpha)


def _open_gdal_image(path: Path) -> LazyImage:
    array = _open_raster(path)
    return LazyImage(array, 2, array.metadata)


def _read_with_pillow(path: Path) -> LazyImage:
    with open_with_pillow(path) as image:
        return convert_pillow_image(image, path)


def _open_tiff_image(
    path: Path, channel_axis: Any, spatial_shape: Shape | None, windowed: bool
) -> LazyImage:
    with _open_tiff(path) as tiff:
        stack = TiffStack(tiff)
        if _is_gdal_tiff(path, stack):
            return _open_gdal_image(path)
        if stack.is_single_page and stack.needs_color_conversion:
            image = _read_with_pillow(path)
        elif windowed and stack.is_single_page and stack.is_plain:
            image = _open_gdal_image(path)
        else:
            return stack.read_image(channel_axis, spatial_shape, windowed)
        pixel_size = stack.get_pixel_size("YX")
        metadata = replace(image.metadata, pixel_size=pixel_size, orientation=stack.orientation)
        return image._replace(metadata=metadata)


def open_image_file(
    path: Path, channel_axis: Any, spatial_shape: Shape | None = None, windowed: bool = False
) -> LazyImage:
    """Open an image file. Where it states the channel axis, that replaces `channel_axis`.

    If `windowed`, the caller will read windows, so as little as possible is decoded here.
    """
    check_channel_axis(channel_axis)
    with name_file_in_errors(path):
        if _is_tiff(path):
            image = _open_tiff_image(path, channel_axis, spatial_shape, windowed)
        elif path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r")
            image = LazyImage(array, find_channel_axis(array.shape, channel_axis, spatial_shape))
        else:
            image = _open_gdal_image(path) if _is_gdal_image(path) else _read_with_pillow(path)
    return image._replace(metadata=replace(image.metadata, path=path))


def _open_gdal_labels(path: Path, is_lossy: bool) -> LabelFile:
    array = _open_raster(path, as_labels=True)
    return LabelFile(array, array.metadata, is_lossy, array.ndim == 3)


def convert_pillow_label_file(image: Any) -> LabelFile:
    labels, orientation = convert_pillow_labels(image)
    return LabelFile(
        labels, ImageMetadata(orientation=orientation), is_lossy(image), labels.ndim == 3
    )


def open_label_file(path: Path) -> LabelFile:
    """Open a label file. The values of a palette image are its indices."""
    with name_file_in_errors(path):
        if path.suffix.lower() == ".npy":
            return LabelFile(np.load(path, mmap_mode="r"), ImageMetadata())
        if not _is_tiff(path):
            if _is_gdal_image(path):
                return _open_gdal_labels(path, path.suffix.lower() in (".jpeg", ".jpg"))
            with open_with_pillow(path) as image:
                return convert_pillow_label_file(image)
        with _open_tiff(path) as tiff:
            stack = TiffStack(tiff)
            is_jpeg = stack.page.compression.name in _LOSSY_TIFF_COMPRESSIONS
            if _is_gdal_tiff(path, stack):
                return _open_gdal_labels(path, is_jpeg)
            check_size(stack.shape)
            metadata = ImageMetadata(orientation=stack.orientation)
            return LabelFile(stack.read_values(), metadata, is_jpeg, stack.axes.endswith("YXS"))


class ImageGeometry(NamedTuple):
    """What a label file must agree with. A `Segmentation` has the same attributes."""

    shape: Shape
    orientation: int | None = None
    transform: Transform | None = None


def read_geometry(path: Path) -> ImageGeometry:
    """Return the upright height and width, orientation and transform from a file's header."""
    with name_file_in_errors(path):
        if path.suffix.lower() == ".npy":
            return ImageGeometry(())
        if _is_tiff(path):
            with _open_tiff(path) as tiff:
                stack = TiffStack(tiff)
                is_gdal_image, orientation = _is_gdal_tiff(path, stack), stack.orientation
                shape = stack.page.imagelength, stack.page.imagewidth
        elif not (is_gdal_image := _is_gdal_image(path)):
            with open_with_pillow(path) as image:
                # Pillow would decode a PNG to look for EXIF data after the pixels.
                lacks_exif = image.format == "PNG" and b"eXIf" not in path.read_bytes()
                shape, orientation = (
                    image.size[::-1],
                    None if lacks_exif else get_orientation(image),
                )
        if is_gdal_image:
            array = _open_raster(path)
            return ImageGeometry(array.shape[:2], None, array.metadata.transform)
        return ImageGeometry(shape[::-1] if is_transposing(orientation) else shape, orientation)
