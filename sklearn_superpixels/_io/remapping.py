"""Lazy arrays that present other arrays: with the channels last, stacked or subsampled."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._utils.arrays import ImageArray
from .arrays import WindowedArray, load_array

MAX_STRIP_PIXELS = 1 << 24


def _concatenate(parts: Sequence[ImageArray], axis: int) -> Any:
    is_masked = any(map(np.ma.isMA, parts))
    return np.ma.concatenate(parts, axis) if is_masked else np.concatenate(parts, axis)


def _split_index(index: Any, shape: tuple[int, ...]) -> tuple[list[slice], tuple[Any, ...]]:
    """Convert a basic index to a window of slices with a step of 1, and the index within that."""
    index = index if isinstance(index, tuple) else (index,)
    if any(is_ellipsis := [each is ... for each in index]):
        position, count = is_ellipsis.index(True), len(shape) + 1 - len(index)
        index = (*index[:position], *[slice(None)] * count, *index[position + 1 :])
    index = (*index, *[slice(None)] * (len(shape) - len(index)))
    if len(index) > len(shape):
        raise IndexError(f"The index has {len(index)} axes, but the image has shape {shape}.")
    window, within = [], list[Any]()
    for each, size in zip(index, shape, strict=True):
        span = range(size)[each]
        ends = [span] if isinstance(span, int) else [*span[:1], *span[-1:]]
        window.append(slice(min(ends, default=0), max(ends, default=0) + 1))
        if isinstance(span, int):
            within.append(0)
        else:
            within.append(slice(None, None, span.step) if span else slice(0))
    return window, tuple(within)


class ChannelsLastArray(WindowedArray):
    """An array whose `channel_axes` are joined into a last axis, which may have length 1.

    `convert` is applied to each window, and may change its number of channels to `n_channels`.
    """

    def __init__(
        self,
        array: Any,
        channel_axes: Sequence[int],
        convert: Callable[[ImageArray], ImageArray] | None = None,
        n_channels: int | None = None,
    ) -> None:
        self.array, self.convert, self._channel_axes = array, convert, tuple(channel_axes)
        self._spatial_axes = [axis for axis in range(len(array.shape)) if axis not in channel_axes]
        n_channels = n_channels or math.prod(array.shape[axis] for axis in channel_axes)
        self.shape = (*(array.shape[axis] for axis in self._spatial_axes), n_channels)
        self.dtype, self.ndim = np.dtype(array.dtype), len(self.shape)

    def __getitem__(self, index: Any) -> ImageArray:
        window, within = _split_index(index, self.shape)
        spans = dict(zip(self._spatial_axes, window, strict=False))
        stored = tuple(spans.get(axis, slice(None)) for axis in range(len(self.array.shape)))
        values = load_array(self.array[stored]).transpose(*spans, *self._channel_axes)
        values = values.reshape(*values.shape[: len(spans)], -1)
        values = self.convert(values) if self.convert else values
        return np.asanyarray(values[..., window[-1]][within])


class StackedArray(WindowedArray):
    """The bands of several channels-last `arrays` of one spatial shape."""

    def __init__(self, arrays: Sequence[Any], chunks: tuple[int, ...] | None = None) -> None:
        self.arrays, self.chunks = arrays, chunks
        self.shape = (*arrays[0].shape[:-1], sum(array.shape[-1] for array in arrays))
        self.dtype, self.ndim = np.result_type(*(array.dtype for array in arrays)), len(self.shape)

    def __getitem__(self, index: Any) -> ImageArray:
        window, within = _split_index(index, self.shape)
        parts = [array[*window[:-1]] for array in self.arrays]
        return np.asanyarray(_concatenate(parts, axis=-1)[..., window[-1]][within])


class SubsampledArray(WindowedArray):
    """A 2-D array of `shape`, whose pixels have the values at their centers in `array`."""

    def __init__(self, array: Any, shape: tuple[int, ...], factors: Sequence[float]) -> None:
        self.array, self.shape, self.dtype, self.ndim = array, shape, array.dtype, len(shape)
        self._indices = [
            np.minimum((np.arange(size) + 0.5) * factor, fine_size - 1).astype(np.intp)
            for size, factor, fine_size in zip(shape, factors, array.shape, strict=True)
        ]

    def __getitem__(self, index: Any) -> ImageArray:
        window, within = _split_index(index, self.shape)
        rows, columns = (each[span] for each, span in zip(self._indices, window, strict=True))
        span, parts = slice(columns[0], columns[-1] + 1), []
        n_strips = 1 + (rows[-1] - rows[0]) * (span.stop - span.start) // MAX_STRIP_PIXELS
        for strip in np.array_split(rows, min(n_strips, len(rows))):
            values = load_array(self.array[strip[0] : strip[-1] + 1, span])
            parts.append(values[np.ix_(strip - strip[0], columns - span.start)])
        return np.asanyarray(_concatenate(parts, axis=0)[within])
