"""Validation of `out`, and assembly of tiles into the result."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._io.aliasing import InputStorage
from .._io.classes import Legend
from .._io.files import is_path
from .._io.metadata import ImageMetadata
from .._io.writing import TIFF_SUFFIXES, FilePath, check_output_path, create_geotiff
from .._utils.validation import InvalidParameter, import_extra
from ._tiles import Task, TileGrid
from ._windows import Window, get_shape, write_window

VALIDATION_ERRORS = (ValueError, TypeError, ImportError, Warning)
UNFINISHED_LABEL = -2
DASK_WRITE_BATCH_SIZE = 16  # Tiles that the client holds at once.


def check_out(out: Any, shape: tuple[int, ...], ndim: int, **inputs: Any) -> None:
    """Check that `out` is writable, has `shape` and shares no storage with the named `inputs`."""
    if is_path(out):
        check_output_path(out, "out", TIFF_SUFFIXES, **inputs)
        if ndim != 2:
            raise InvalidParameter("A path as out needs a 2-D image; pass a memmap or Zarr array.")
        return
    is_writable = (
        out.flags.writeable if isinstance(out, np.ndarray) else not hasattr(out, "__dask_graph__")
    )
    is_array = all(hasattr(out, name) for name in ("shape", "dtype", "__setitem__"))
    if not (is_array and is_writable) or getattr(out, "read_only", False):
        raise InvalidParameter(
            "out must be a TIFF path, or a writable NumPy array, memmap or Zarr array; got "
            f"{type(out).__name__}."
        )
    if tuple(out.shape) != shape:
        raise InvalidParameter(f"out must have shape {shape}; it has shape {tuple(out.shape)}.")
    for name, source in inputs.items():
        if InputStorage(source).is_changed_by(out):
            raise InvalidParameter(f"out must not share memory or a storage path with {name}.")


def check_out_dtype(out: Any, values: np.ndarray) -> None:
    """Check that the array `out` holds `values`: integers exactly, and floats as any float."""
    with np.errstate(invalid="ignore"):
        is_exact = values.dtype.kind in "iu" and (values.astype(out.dtype) == values).all()
    is_float = values.dtype.kind == np.dtype(out.dtype).kind == "f"
    if not (is_exact or is_float or np.can_cast(values.dtype, out.dtype)):
        raise InvalidParameter(f"out must hold {values.dtype}; it has dtype {out.dtype}.")


def _fill_window(out: Any, window: Window, fill: Any) -> None:
    shape = (*get_shape(window), *out.shape[len(window) :])
    write_window(out, window, np.broadcast_to(np.asarray(fill).astype(out.dtype), shape))


@contextmanager
def mark_on_failure(grid: TileGrid, out: Any, fill: Any) -> Iterator[None]:
    """Fill the first tile of an array `out` if the block fails, except in validation."""
    try:
        yield
    except BaseException as error:
        if hasattr(out, "dtype") and not isinstance(error, VALIDATION_ERRORS):
            _fill_window(out, grid.windows[0], fill)
        raise


def _run_and_write(
    grid: TileGrid, tasks: Sequence[Task], write_tile: Callable[[Window, np.ndarray], None]
) -> None:
    def compute_and_write(task: Task, *arrays: Any) -> None:
        write_tile(task.window, task.function(*arrays))

    if grid.uses_dask:  # Workers may have no access to the destination.
        tiles = grid.run_tasks(tasks, "writing", DASK_WRITE_BATCH_SIZE)
        for window, tile in zip(grid.windows, tiles, strict=True):
            write_tile(window, tile)
    else:
        write_tasks = [task._replace(function=partial(compute_and_write, task)) for task in tasks]
        list(grid.run_tasks(write_tasks, "writing"))


def _write_array(grid: TileGrid, tasks: Sequence[Task], out: Any, fill: Any) -> None:
    """Write each task's result to `out`. After an error, unwritten tiles are set to `fill`.

    The first tile is filled at once and written last, so that a killed process leaves a mark too.
    """
    chunks = getattr(out, "shards", None) or getattr(out, "chunks", None) or ()
    shares_chunks = any(size % chunk for size, chunk in zip(grid.tile_shape, chunks, strict=False))
    lock = threading.Lock() if shares_chunks else nullcontext()
    unwritten, deferred = set(grid.windows), []

    def write_tile(window: Window, tile: np.ndarray) -> None:
        if window == grid.windows[0]:
            deferred.append(tile)
            return
        with lock:
            write_window(out, window, tile)
        unwritten.remove(window)

    try:
        _fill_window(out, grid.windows[0], fill)
        _run_and_write(grid, tasks, write_tile)
        write_window(out, grid.windows[0], deferred[0])
    except BaseException:
        with suppress(Exception):  # The error may have come from `out` itself.
            for window in list(unwritten):
                with lock:
                    _fill_window(out, window, fill)
        raise


def write_geotiff(
    grid: TileGrid,
    tasks: Sequence[Task],
    path: FilePath,
    pixel: np.ndarray,
    nodata: float | None,
    metadata: ImageMetadata,
    legend: Legend | None = None,
) -> FilePath:
    """Write the results of one task per tile. Each pixel has the dtype and shape of `pixel`."""
    shape = (*grid.shape, *pixel.shape)
    with create_geotiff(
        Path(path), shape, pixel.dtype, metadata, nodata=nodata, legend=legend
    ) as writer:
        _run_and_write(grid, tasks, writer.write_window)
    return path


def assemble_tiles(grid: TileGrid, tasks: Sequence[Task], fill: np.ndarray, out: Any) -> Any:
    """Join the results of one task per tile. Each pixel has the dtype and shape of `fill`."""
    if out is not None:
        _write_array(grid, tasks, out, fill)
        return out
    if not grid.uses_dask:
        out = np.empty((*grid.shape, *fill.shape), fill.dtype)
        _run_and_write(grid, tasks, out.__setitem__)
        return out
    dask_array = import_extra("dask.array", "dask")
    blocks = np.empty(grid.grid_shape + (1,) * fill.ndim, object)
    for index, task in zip(np.ndindex(blocks.shape), tasks, strict=True):
        shape = (*get_shape(task.window), *fill.shape)
        blocks[index] = dask_array.from_delayed(task.to_delayed(), shape, fill.dtype)
    return dask_array.block(blocks.tolist())
