"""Atomic creation of files, and writing of GeoTIFFs by windows."""

import os
import shutil
import tempfile
import threading
from collections.abc import Buffer, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.validation import InvalidParameter, import_extra
from .aliasing import InputStorage
from .classes import Legend
from .files import GDAL_SIDECAR_SUFFIXES
from .georeferencing import Georeferencing, convert_to_rasterio, ignore_missing_georeferencing

type FilePath = str | os.PathLike[str]

TIFF_SUFFIXES = (".tif", ".tiff")
GEOTIFF_BLOCK_SIDE = 256


def check_output_path(path: Any, name: str, suffixes: Collection[str], **inputs: Any) -> Path:
    """Check that the argument `name` is a path with one of `suffixes`, which no input reads."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in suffixes:
        raise InvalidParameter(f"{name} must end in one of {', '.join(suffixes)}; got {path!r}.")
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The directory of {name}={str(path)!r} does not exist.")
    for input_name, source in inputs.items():
        if InputStorage(source).is_changed_by(path):
            raise InvalidParameter(
                f"{name}={str(path)!r} would overwrite the file that {input_name} is read from."
            )
    return path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds."""
    target = path.resolve()  # A symbolic link stays one.
    with tempfile.TemporaryDirectory(prefix=".incomplete-", dir=target.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(target, temporary_path)
            if hasattr(os, "chown"):  # Only root may keep the owner too.
                status = target.stat()
                os.chown(temporary_path, -1 if os.geteuid() else status.st_uid, status.st_gid)
        temporary_path.replace(target)
        # GDAL would apply the old sidecars to the new file. A new one holds an unusual CRS.
        for suffix in GDAL_SIDECAR_SUFFIXES:
            if os.path.exists(sidecar := f"{temporary_path}{suffix}"):
                shutil.move(sidecar, f"{path}{suffix}")
            elif os.path.lexists(f"{path}{suffix}"):
                os.remove(f"{path}{suffix}")


def write_bytes(path: Path, content: Buffer) -> None:
    """Write an encoded file. Pillow and GDAL do not report every failure of their own writes."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def convert_to_raster_dtype(values: np.ndarray) -> np.ndarray:
    """Convert without loss to a dtype that image viewers and GIS programs read."""
    if values.dtype.kind not in "buif":
        raise InvalidParameter(
            f"A raster holds real numbers, or one band of text, but the values have dtype "
            f"{values.dtype} and shape {values.shape}."
        )
    if values.dtype.kind == "f":
        return values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if values.dtype.itemsize == 8 and np.array_equal(narrow := values.astype(np.int32), values):
        return narrow
    return values.view(np.uint8) if values.dtype == bool else values


def choose_nodata(values: np.ndarray) -> float:
    """Return NaN for floats, and for integers -1 or one less than the lowest negative value."""
    return np.nan if values.dtype.kind == "f" else int(values.min(initial=0)) - 1


class GeoTiffWriter:
    """Writes windows of an open dataset, from any thread."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._lock = dataset, threading.Lock()

    def write_window(self, window: tuple[slice, ...], values: np.ndarray) -> None:
        """Write `values`, which have any bands last."""
        bands = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
        with self._lock:
            self._dataset.write(bands, window=tuple((span.start, span.stop) for span in window))


def _check_complete(temporary_path: Path, path: Path) -> None:
    """Check that every block is in the file: rasterio ignores errors while it closes a dataset."""
    with import_extra("tifffile", "io").TiffFile(temporary_path) as tiff:
        offsets, sizes = (
            (tiff.pages[0].dataoffsets, tiff.pages[0].databytecounts) if tiff.pages else (0, 0)
        )
        if np.min(sizes) == 0 or np.add(offsets, sizes).max() > tiff.filehandle.size:
            raise OSError(f"{path} could not be written completely. Check the free disk space.")


@contextmanager
def create_geotiff(
    path: Path,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    location: Georeferencing,
    *,
    nodata: float | None,
    is_color: bool = False,
    legend: Legend | None = None,
) -> Iterator[GeoTiffWriter]:
    """Create a tiled, compressed GeoTIFF of `shape`, (height, width, ...), atomically."""
    rasterio = import_extra("rasterio", "io")
    with write_atomically(path) as temporary_path:
        with ignore_missing_georeferencing():
            dataset = rasterio.open(
                temporary_path,
                "w",
                driver="GTiff",
                height=shape[0],
                width=shape[1],
                count=int(np.prod(shape[2:])),
                dtype=dtype,
                nodata=nodata,
                photometric="rgb" if is_color else "palette" if legend else "minisblack",
                alpha="yes" if is_color and shape[2] == 4 else "unspecified",
                tiled=True,
                blockxsize=GEOTIFF_BLOCK_SIDE,
                blockysize=GEOTIFF_BLOCK_SIDE,
                compress="deflate",
                zlevel=1,
                bigtiff="if_safer",
                **convert_to_rasterio(location),
            )
        with dataset:
            if legend:
                dataset.write_colormap(1, legend.colors)
                dataset.update_tags(1, **legend.tags)
            yield GeoTiffWriter(dataset)
        _check_complete(temporary_path, path)
        if legend:
            legend.write_categories(temporary_path)
