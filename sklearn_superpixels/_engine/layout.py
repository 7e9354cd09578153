"""The memory layout that kernels share. A 2-D image is a volume of depth 1.

Planes : float32 (depth, height, channels, pitch)
    Pixel features. No-data pixels and the padding of each row are NaN in every channel, so that
    kernels treat the edge of the image and the edge of a mask alike.
PaddedLabels : int32 (depth, height + 2, LANES + pitch)
    Labels, with -1 on no-data and in the padding. `get_interior` is aligned with the planes.
RegionTable : float32 (1 + ceil(channels / 4), count + 1, 4)
    Sums or means of each cluster or region, in quads of four values. Quad 0 holds Z, Y, X and
    AREA, and the others hold the channels. The last row takes the pixels that have no region.
Metric : float32 (4 * quads)
    The factor on the squared difference of each value in a row of a region table.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.arrays import FloatArray, IndexArray, LabelArray
from .jit import inline, kernel, stage
from .jit.vector import LANES, load, prefetch, store

type Triple = tuple[float, float, float]  # Along (z, y, x).
type Planes = NDArray[np.float32]
type PaddedLabels = NDArray[np.int32]
type RegionTable = NDArray[np.float32]
type Metric = NDArray[np.float32]
type Edges = NDArray[np.integer]  # uint32 (n_edges, 2): the two nodes of each edge of a graph.


class Runs(NamedTuple):
    """A run-length encoded label map. The runs of a row cover it, padding included."""

    row_starts: NDArray[np.int64]  # The first run of row ``z * height + y``, then the run count.
    stops: NDArray[np.int32]  # The column after each run.
    ids: NDArray[np.int32]  # The label of each run.


Z, Y, X, AREA = range(4)  # The columns of a region table's quad 0.
FIRST_CHANNEL = 4  # The index of channel 0 in a metric.

# glibc returns freed memory to the system until a large block has been freed once, and the
# page faults would double the time for a small image. This block is never accessed.
np.empty(30 << 20, np.uint8)


@stage
def round_up_to_lanes(length: int) -> int:
    return (length + LANES - 1) // LANES * LANES


@inline
def prefetch_planes(planes: Planes, z: int, y: int, x: int) -> None:
    """Prefetch a share of row `y`, so that a loop over its vectors `x` covers four channels."""
    prefetch(planes, (z, y, 0, 4 * x))
    prefetch(planes, (z, y, 0, 4 * x + 2 * LANES))


@kernel
def _get_address(buffer: FloatArray) -> np.int64:
    return np.int64(buffer.ctypes.data)  # From Python, `ctypes` takes ten times as long.


@stage
def align_planes(
    buffer: FloatArray, depth: int, height: int, width: int, n_channels: int
) -> Planes:
    """Return the aligned planes in a `buffer` that has LANES more values."""
    offset, pitch = -(_get_address(buffer) // 4) % LANES, round_up_to_lanes(width) + LANES
    return buffer[offset : offset + len(buffer) - LANES].reshape(depth, height, n_channels, pitch)


@stage
def allocate_planes(depth: int, height: int, width: int, n_channels: int) -> Planes:
    """Allocate aligned planes with an extra vector per row, so a load may start at any pixel."""
    size = depth * height * n_channels * (round_up_to_lanes(width) + LANES)
    buffer = np.empty(size + LANES, np.float32)  # NumPy, unlike Numba, requests huge pages.
    return align_planes(buffer, depth, height, width, n_channels)


@kernel
def allocate_padded_labels(depth: int, height: int, pitch: int) -> PaddedLabels:
    """Allocate padded labels whose interior is uninitialized."""
    padded_labels = np.empty((depth, height + 2, LANES + pitch), np.int32)
    for z in range(depth):
        for column in range(0, LANES + pitch, LANES):
            store(padded_labels, (z, 0, column), -1)
            store(padded_labels, (z, height + 1, column), -1)
        for row in range(1, height + 1):
            store(padded_labels, (z, row, 0), -1)
    return padded_labels


@stage
def allocate_table(count: int, n_channels: int) -> RegionTable:
    """Allocate a region table of zeros."""
    return np.zeros(((n_channels + 7) // 4, count + 1, 4), np.float32)


@stage
def get_interior(padded_labels: PaddedLabels) -> LabelArray:
    return padded_labels[:, 1:-1, LANES:]


def compute_centers(geometry: FloatArray, ndim: int) -> FloatArray:
    """Return the mean positions (..., ndim) for rows of quad 0 of a table of sums."""
    return np.divide(geometry[..., AREA - ndim : AREA], geometry[..., AREA:], dtype=np.float64)


def slice_rows(planes: Planes, top: int, bottom: int) -> Planes:
    """Return a range of rows as contiguous planes, which is a view unless they form a volume."""
    return np.ascontiguousarray(planes[:, top:bottom])


def pad_labels(labels: IndexArray) -> PaddedLabels:
    """Copy a 2-D or 3-D label map into the padded layout."""
    depth, height, width = (1, *labels.shape)[-3:]
    padded_labels = allocate_padded_labels(depth, height, round_up_to_lanes(width) + LANES)
    get_interior(padded_labels)[..., :width] = labels
    get_interior(padded_labels)[..., width:] = -1
    return padded_labels


@kernel
def _compact_rows(padded_labels: PaddedLabels, width: int, buffer: LabelArray) -> None:
    depth, height, _ = padded_labels.shape
    for z in range(depth):
        for y in range(height - 2):
            start = (z * (height - 2) + y) * width
            for x in range(0, width, LANES):  # The excess overwrites only values already read.
                store(buffer, (start + x,), load(padded_labels, (z, y + 1, LANES + x)))


def unpad_labels(padded_labels: PaddedLabels, shape: tuple[int, ...]) -> LabelArray:
    """Return contiguous labels, compacted in place: `padded_labels` is overwritten."""
    size = math.prod(shape)
    _compact_rows(padded_labels, shape[-1], padded_labels.reshape(-1))
    labels = padded_labels.reshape(-1)[:size].reshape(shape)
    return labels if padded_labels.size < 1.25 * size else labels.copy()
