"""Windows of a raster file that is stored in strips of its full width."""

import threading
from typing import Any

import numpy as np

from .._io.raster import RasterArray
from .._io.remapping import StackedArray
from .._utils.arrays import ImageArray

STRIP_HEIGHT = 128  # Rows that are decoded and cached together.
MAX_CACHE_BYTES = 400 << 20


class StripCache:
    """Keeps the rows of the latest windows, which each window beside them would decode again."""

    def __init__(self, array: RasterArray | StackedArray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self._strips: dict[int, ImageArray] = {}  # The least recently used comes first.
        self._lock, self._capacity = threading.Lock(), 0
        strip_bytes = STRIP_HEIGHT * np.prod(array.shape[1:]) * array.dtype.itemsize
        self._max_capacity = MAX_CACHE_BYTES // strip_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return StripCache, (self.array,)

    def _read_strip(self, index: int) -> ImageArray:
        with self._lock:
            strip = self._strips.pop(index, None)
            if strip is None:
                strip = self.array[index * STRIP_HEIGHT : (index + 1) * STRIP_HEIGHT]
            self._strips[index] = strip
            if len(self._strips) > self._capacity:
                del self._strips[next(iter(self._strips))]
            return strip

    def __getitem__(self, window: tuple[slice, ...]) -> ImageArray:
        rows, *other_spans = window
        tops = range(rows.start - rows.start % STRIP_HEIGHT, rows.stop, STRIP_HEIGHT)
        if len(tops) >= self._max_capacity:
            return self.array[window]
        self._capacity = max(self._capacity, len(tops) + 1)
        parts = [
            self._read_strip(top // STRIP_HEIGHT)[
                max(rows.start - top, 0) : rows.stop - top, *other_spans
            ]
            for top in tops
        ]
        is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
        return np.ma.concatenate(parts) if is_masked else np.concatenate(parts)


def cache_strips(array: Any) -> Any:
    """Wrap `array` in a `StripCache` if it is a raster whose blocks span its width."""
    chunks = array.chunks if isinstance(array, RasterArray | StackedArray) else None
    has_strips = isinstance(chunks, tuple) and chunks[1] >= array.shape[1]
    return StripCache(array) if has_strips else array
