"""The table of file readers, and the one entry point that opens any image or label map."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .axes import check_channel_axis, find_channel_axis
from .data_arrays import is_data_array, open_data_array
from .files import (
    DIRECTORY_SIGNATURE,
    find_sidecar_files,
    is_image_view,
    is_path,
    name_file_in_errors,
    read_signature,
)
from .metadata import LazyImage, ReadRequest
from .ome_zarr import open_zarr
from .pillow import convert_pillow_image, is_pillow_image, open_picture
from .pyramids import select_level, select_named_series
from .raster import list_raster_files, open_raster
from .tiff import list_tiff_files, open_tiff

HEADER = ReadRequest(access="header", as_labels=True)
_SIDECAR_SUFFIXES = (".aux", ".hdr", ".msk", ".ovr", ".prj", ".rrd")  # GDAL may open these too.


def _open_array(array: Any, request: ReadRequest) -> LazyImage:
    if request.as_labels:
        return LazyImage(array, None)
    shape = tuple(array.shape)
    return LazyImage(array, find_channel_axis(shape, request.channel_axis, request.spatial_shape))


def _open_npy(path: Path, request: ReadRequest) -> LazyImage:
    array = np.load(path, mmap_mode="r")
    if (surplus := path.stat().st_size - array.offset - array.nbytes) and request.version > 2:
        raise ValueError(
            f"it is padded, or holds several arrays: {surplus} bytes follow the first."
        )
    return _open_array(array, request)


class Reader(NamedTuple):
    """One library's reader. `open` returns None for a file that it leaves to later readers."""

    signatures: tuple[bytes, ...]  # The first bytes of the files that it is tried on.
    open: Callable[[Path, ReadRequest], LazyImage | None]
    list_files: Callable[[Path], Iterable[Path]] = find_sidecar_files
    has_levels: bool = False  # Whether `open` selects the requested series and level.


# GDAL precedes Pillow's rarer formats, whose weak signatures also occur in raw rasters.
READERS = (
    Reader((DIRECTORY_SIGNATURE,), open_zarr, has_levels=True),
    Reader((b"\x93NUMPY",), _open_npy),
    Reader((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), open_tiff, list_tiff_files, True),
    Reader((b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", b"BM", b"P5\n", b"P6\n"), open_picture),
    Reader((b"",), open_raster, list_raster_files, True),
    Reader((b"",), open_picture),
)
# These select no reader. A directory supplies such a file unopened, and even if it is corrupt.
IMAGE_SUFFIXES = frozenset((
    ".avif", ".bil", ".bip", ".bmp", ".bsq", ".gif", ".img", ".jp2", ".jpeg", ".jpg", ".npy",
    ".pgm", ".png", ".ppm", ".qptiff", ".svs", ".tif", ".tiff", ".vrt", ".webp",
))  # fmt: skip


def _select_readers(path: Path) -> list[Reader]:
    signature = read_signature(path)
    return [reader for reader in READERS if signature.startswith(reader.signatures)]


def _open_file(path: Path, request: ReadRequest) -> LazyImage:
    check_channel_axis(request.channel_axis)
    with name_file_in_errors(path):
        for reader in _select_readers(path):
            if (image := reader.open(path, request)) is not None:
                if not reader.has_levels:
                    select_level([select_named_series([("", image)], request)], request)
                return image._replace(metadata=replace(image.metadata, path=path))
        raise ValueError("it is not in an image format of NumPy, tifffile, GDAL or Pillow.")


def open_source(source: Any, request: ReadRequest) -> LazyImage:
    """Resolve the axes and metadata of a path, Pillow image, DataArray or any other array.

    Unless `request` is for the whole image, as little as possible is decoded.
    """
    if not isinstance(source, np.ndarray):
        if is_path(source):
            return _open_file(Path(source).absolute(), request)
        if is_image_view(source):
            return source._open(request)
        if is_pillow_image(source):
            return convert_pillow_image(source, request)
        if is_data_array(source):
            return open_data_array(source, request)
        if not hasattr(source, "shape"):
            source = np.asarray(source)
    return _open_array(source, request)


def list_member_files(path: Path) -> list[Path]:
    """List a file and those that it refers to: sidecars, a VRT's sources, the rest of a set."""
    members = [path]
    with suppress(Exception):  # Reading reports a corrupt file.
        for member in _select_readers(path)[0].list_files(path):
            members.append(member)  # One by one, to keep those before an error.
    return members


def is_image_file(path: Path) -> bool:
    """Return whether a directory supplies `path` as an image."""
    suffix = path.suffix.lower()
    if path.name.startswith(".") or suffix in _SIDECAR_SUFFIXES or not os.path.isfile(path):
        return suffix == ".zarr" and path.is_dir()
    with suppress(ValueError, OSError):
        return suffix in IMAGE_SUFFIXES or bool(
            _select_readers(path)[0].open is open_tiff or _open_file(path, HEADER)
        )
    return False
