"""Files as such: their checksums, the files that belong to them, and errors that name them."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
lazy from xml.etree import ElementTree

from .._utils.validation import InvalidParameter

DIRECTORY_SIGNATURE = b"\0directory\0"
GDAL_SIDECAR_SUFFIXES = (".aux.xml", ".msk", ".ovr")


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_zarr_directory(path: str | Path) -> bool:
    return any(os.path.isfile(os.path.join(path, n)) for n in ("zarr.json", ".zgroup", ".zarray"))


def is_image_view(source: Any) -> bool:
    return hasattr(type(source), "_reads_files")


@contextmanager
def name_file_in_errors(path: Path, content: str = "an image") -> Iterator[None]:
    """Convert any decoder error to a ValueError that names `path`."""
    try:
        yield
    except ImportError, MemoryError, InvalidParameter:
        raise
    except Exception as error:
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.") from None
        # rasterio's own message only refers to its cause.
        cause = error.__cause__ if "previous exception" in str(error) else error
        raise ValueError(f"Cannot read {path} as {content}: {cause}") from error


@lru_cache(maxsize=2**16)
def _hash_file(path: Path, version: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_file_version(path: str | Path) -> tuple[int, ...] | None:
    """Return a value that changes with a file or directory, or None if it has just changed."""
    status = os.stat(path)
    times = status.st_mtime_ns, status.st_ctime_ns
    # A further change within the resolution of the file system's clock would not show.
    resolution = 2 * 10**7 if status.st_mtime_ns % 10**7 else 2 * 10**9
    is_recent = time.time_ns() - max(times) < resolution
    return None if is_recent else (status.st_dev, status.st_ino, status.st_size, *times)


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file or directory. Unchanged files are not read again."""
    with name_file_in_errors(path):
        if path.is_dir():
            members = sorted(each for each in path.rglob("*") if each.is_file())
            lines = (f"{each.relative_to(path)} {compute_file_digest(each)}" for each in members)
            return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()
        version = read_file_version(path)
        return _hash_file(path, version) if version else _hash_file.__wrapped__(path, None)


def read_signature(path: Path) -> bytes:
    """Return as much of the start of a file as GDAL uses to identify it."""
    if path.is_dir():
        return DIRECTORY_SIGNATURE
    with path.open("rb") as file:
        return file.read(1024)


def find_sidecar_files(path: Path) -> list[Path]:
    """List the files next to `path` in which GDAL keeps its mask, no-data or georeferencing."""
    stem, suffix = os.path.splitext(path)
    endings = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".RPB", "_RPC.TXT")
    names = [f"{path}.msk", f"{path}.aux.xml", *(stem + each for each in endings)]
    names += [stem + each.upper() for each in endings[:3] if suffix.isupper()]
    return [Path(name) for name in names if os.path.exists(name)]


def list_vrt_sources(path: Path) -> dict[str, bool]:
    """Return the sources of a virtual raster, each with whether it is raw data without a header."""
    if b"<VRTDataset" not in read_signature(path):
        return {}
    root = ElementTree.parse(path)
    raw_sources = root.findall(".//VRTRasterBand/SourceFilename")
    return {
        os.path.join(path.parent if each.get("relativeToVRT") == "1" else "", each.text): (
            each in raw_sources
        )
        for each in root.iter()
        if each.tag in ("SourceFilename", "SourceDataset") and each.text
    }
