"""Georeferencing as plain values: a CRS in well-known text, and an affine transform."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# x = a * column + b * row + c and y = d * column + e * row + f, from the top left pixel corner.
type Transform = tuple[float, ...]

X_DIMENSIONS = ("x", "lon", "longitude")
Y_DIMENSIONS = ("y", "lat", "latitude")
_GRID_TOLERANCE = 0.01  # In pixels. Coordinates are often stored as float32.
# Matches the warnings of rasterio and pyogrio.
MISSING_GEOREFERENCING_PATTERN = (
    "Dataset has no geotransform|The given matrix is equal to Affine|'crs' was not provided"
)
_warnings_lock = threading.Lock()  # catch_warnings changes state that all threads share.


@contextmanager
def ignore_missing_georeferencing() -> Iterator[None]:
    """Suppress the warnings about a file without georeferencing, in one thread at a time."""
    with _warnings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", MISSING_GEOREFERENCING_PATTERN)
        yield


def is_geographic(crs: str | None) -> bool:
    """Return whether the coordinates of `crs` are angles."""
    return crs is not None and "GEOG" in crs and "PROJCS[" not in crs and "PROJCRS[" not in crs


def compute_pixel_size(crs: str | None, transform: Transform | None) -> tuple[float, ...] | None:
    """Return the distance between rows and between columns, unless it is unknown or an angle."""
    if transform is None or is_geographic(crs):
        return None
    a, b, _, d, e, _ = transform
    return math.hypot(b, e), math.hypot(a, d)


def are_grids_aligned(
    first: Transform, second: Transform, shape: tuple[int, ...], tolerance: float = 0.5
) -> bool:
    """Return whether two transforms agree within `tolerance` pixels on an image of `shape`."""
    height, width = shape[-2:]
    corners = [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    offsets = np.subtract(first, second).reshape(2, 3) @ corners
    return bool(np.hypot(*offsets).max() <= tolerance * min(compute_pixel_size(None, first) or ()))


def compute_coordinate_step(array: Any, dimension: Any) -> float | None:
    """Return the step of a DataArray's coordinate, if it is numeric and evenly spaced."""
    if dimension not in array.coords or array[dimension].dtype.kind not in "iuf":
        return None
    values = array[dimension].to_numpy().astype(np.float64)
    if len(values) < 2 or values[0] == values[-1]:
        return None
    step = (values[-1] - values[0]) / (len(values) - 1)
    return float(step) if np.allclose(np.diff(values), step, rtol=0.05, atol=0) else None


def read_data_array_georeferencing(
    array: Any, dimensions: list[Any]
) -> tuple[str | None, Transform | None]:
    """Return the CRS and transform of a DataArray with a CF grid mapping, as rioxarray writes it.

    `dimensions` names the axes of rows and columns. The coordinates take precedence over the
    stored GeoTransform, which slicing and coarsening leave out of date.
    """
    mappings = (coordinate.attrs for coordinate in array.coords.values() if coordinate.ndim == 0)
    mapping = next((m for m in mappings if m.keys() & {"crs_wkt", "GeoTransform"}), None)
    if mapping is None:
        return None, None
    stored = None
    if "GeoTransform" in mapping:
        c, a, b, f, d, e = map(float, mapping["GeoTransform"].split())
        stored = a, b, c, d, e, f
    is_transposed = str(dimensions[0]).lower() in X_DIMENSIONS
    y_name, x_name = dimensions[::-1] if is_transposed else dimensions
    x_step, y_step = compute_coordinate_step(array, x_name), compute_coordinate_step(array, y_name)
    transform = stored
    if x_step and y_step:
        left, top = float(array[x_name][0]) - x_step / 2, float(array[y_name][0]) - y_step / 2
        derived = x_step, 0.0, left, 0.0, y_step, top
        shape = array.sizes[y_name], array.sizes[x_name]
        if stored is None or not are_grids_aligned(derived, stored, shape, _GRID_TOLERANCE):
            transform = derived
    if transform is not None and is_transposed:
        a, b, c, d, e, f = transform
        transform = b, a, c, e, d, f
    return mapping.get("crs_wkt"), transform
