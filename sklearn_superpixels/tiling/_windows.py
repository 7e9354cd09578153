"""Reading and writing windows of large arrays."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._io.arrays import is_dask_array, load_array
from .._io.axes import get_spatial_shape
from .._utils.arrays import ImageArray, IndexArray
from .._utils.validation import import_extra

type Window = tuple[slice, ...]  # One slice with explicit bounds for each spatial axis.

MAX_MAPPED_BYTES = 64 << 20  # Resident size of a memmap during a copy.


def make_window(starts: IndexArray, stops: IndexArray) -> Window:
    return tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))


def get_shape(window: Window) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in window)


def get_origin(window: Window) -> tuple[int, ...]:
    return tuple(span.start for span in window)


def intersect_windows(first: Window, second: Window) -> Window:
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    stops = [min(a.stop, b.stop) for a, b in zip(first, second, strict=True)]
    return tuple(map(slice, starts, map(max, starts, stops, strict=True), strict=True))


def shift_window(window: Window, parent: Window) -> Window:
    """Return `window` relative to the start of `parent`."""
    return tuple(
        slice(own.start - other.start, own.stop - other.start)
        for own, other in zip(window, parent, strict=True)
    )


def pad_window(window: Window, margin: int, shape: Sequence[int]) -> tuple[Window, Window]:
    """Return `window` extended by `margin` within `shape`, and `window` relative to that."""
    origin = np.array(get_origin(window))
    stops, starts = origin + get_shape(window), np.maximum(origin - margin, 0)
    padded = make_window(starts, np.minimum(stops + margin, shape))
    return padded, make_window(origin - starts, stops - starts)


def _copy_and_unmap(source: Any, target: Any, memmap: Any) -> None:
    """Copy `source` to `target`, one of which is `memmap`, releasing its resident pages."""
    row_count = max(1, MAX_MAPPED_BYTES // max(abs(memmap.strides[0]), 1))
    # Unmapping would discard the changes to a copy-on-write mapping.
    can_unmap = memmap.mode != "c" and hasattr(mmap, "MADV_DONTNEED")
    while isinstance(memmap, np.ndarray):
        memmap = memmap.base
    for start in range(0, len(source), row_count):
        target[start : start + row_count] = source[start : start + row_count]
        if can_unmap and isinstance(memmap, mmap.mmap):
            memmap.madvise(mmap.MADV_DONTNEED)


def _load_window(view: Any) -> ImageArray:
    """Return an array with contiguous rows, since the engine makes several passes over it."""
    if not isinstance(view, np.memmap):
        if type(view) is np.ndarray and view[0].flags.c_contiguous:
            return view
        array = load_array(view)
        values = np.ascontiguousarray(array)  # A mask stays a view: it may be broadcast.
        return (
            np.ma.masked_array(values, array.mask)
            if isinstance(array, np.ma.MaskedArray)
            else values
        )
    values = np.empty(view.shape, view.dtype)
    _copy_and_unmap(view, values, view)
    return values


@dataclass(frozen=True)
class Source:
    """A large array that is read by spatial windows.

    With `convert`, a window is read with `margin` more pixels on each side, and its values are
    ``convert(padded_values, padded_window, window_within_the_padded_one)``.
    """

    array: Any
    channel_axis: int | None = None
    convert: Callable[[Any, Window, Window], Any] | None = None
    margin: int = 0

    def __getitem__(self, window: Window) -> Any:
        axis = self.channel_axis
        return self.array[window if axis is None else (*window[:axis], slice(None), *window[axis:])]

    def _pad(self, window: Window) -> tuple[Window, Window]:
        shape = get_spatial_shape(self.array.shape, self.channel_axis)
        return pad_window(window, self.margin, shape) if self.convert else (window, window)

    def read_window(self, window: Window) -> Any:
        padded, crop = self._pad(window)
        values = _load_window(self[padded])
        return self.convert(values, padded, crop) if self.convert else values

    def read_delayed(self, window: Window) -> Any:
        """Return `read_window` as a Dask task, which holds no more of the array than it needs."""
        delayed = partial(import_extra("dask", "dask").delayed, traverse=False)
        padded, crop = self._pad(window)
        if is_dask_array(self.array):
            values = self[padded].rechunk(-1).to_delayed(optimize_graph=False).item()
        elif isinstance(self.array, np.ndarray):
            values = delayed(partial(_load_window, self[padded]))()
        else:
            return delayed(partial(self.read_window, window))()
        return delayed(self.convert)(values, padded, crop) if self.convert else values


def write_window(out: Any, window: Window, values: np.ndarray) -> None:
    if isinstance(out, np.memmap):
        _copy_and_unmap(values, out[window], out)
    else:
        out[window] = values
