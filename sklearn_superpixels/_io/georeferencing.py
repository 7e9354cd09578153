"""The location of an image as plain values, and the check that two grids coincide."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.arrays import FloatArray
from .._utils.validation import import_extra
from .axes import Shape

# x = a * column + b * row + c and y = d * column + e * row + f, from the top left pixel corner.
type Transform = tuple[float, ...]

# Matches the warnings of rasterio and pyogrio.
MISSING_GEOREFERENCING_PATTERN = (
    "Dataset has no geotransform|The given matrix is equal to Affine|'crs' was not provided"
)
_warnings_lock = threading.RLock()  # catch_warnings changes state that all threads share.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Georeferencing:
    """Where the pixels of an image lie."""

    crs: str | None = None  # Well-known text.
    transform: Transform | None = None
    gcps: tuple[tuple[tuple[float, ...], ...], str | None] | None = None  # (points, their CRS)
    rpcs: dict[str, Any] | None = None  # The arguments of rasterio.rpc.RPC.
    # Of a DataArray: the name and the outer edges of each spatial axis that has coordinates.
    extents: tuple[tuple[str, float, float] | None, ...] | None = None
    # Of a pyramid level or a window: the map to the pixels of the whole image at full resolution.
    base_transform: Transform | None = None

    @property
    def _is_georeferenced(self) -> bool:
        return bool(self.crs or self.transform or self.gcps or self.rpcs)


@contextmanager
def ignore_missing_georeferencing() -> Iterator[None]:
    """Suppress the warnings about a file without georeferencing, in one thread at a time."""
    with _warnings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", MISSING_GEOREFERENCING_PATTERN)
        yield


def is_geographic(crs: str | None) -> bool:
    """Return whether the coordinates of `crs` are angles."""
    return crs is not None and "GEOG" in crs and "PROJCS[" not in crs and "PROJCRS[" not in crs


def compute_pixel_size(transform: Transform) -> tuple[float, ...]:
    """Return the distance between rows and between columns."""
    a, b, _, d, e, _ = transform
    return math.hypot(b, e), math.hypot(a, d)


def convert_from_rasterio(crs: Any, affine: Any, gcps: Any, rpcs: Any) -> dict[str, Any]:
    """Return `ImageMetadata` fields for rasterio's objects. `gcps` is a pair (points, CRS)."""
    wkt, gcp_wkt = (each.to_wkt(version="WKT2_2019") if each else None for each in (crs, gcps[1]))
    transform = None if affine is None or affine.is_identity else tuple(affine)[:6]
    points = tuple((each.row, each.col, each.x, each.y, each.z or 0.0) for each in gcps[0] or ())
    has_length = transform is not None and not is_geographic(wkt)
    return {
        "crs": wkt if transform or not (points or rpcs) else None,
        "transform": transform,
        "gcps": (points, gcp_wkt) if points else None,
        "rpcs": rpcs.to_dict() if rpcs else None,
        "pixel_size": compute_pixel_size(transform) if transform and has_length else None,
    }


def convert_to_rasterio(source: Georeferencing) -> dict[str, Any]:
    """Return the arguments of `rasterio.open`. A file has a transform or control points."""
    rasterio = import_extra("rasterio", "io")
    options = {"crs": source.crs, "rpcs": source.rpcs and rasterio.rpc.RPC(**source.rpcs)}
    if source.transform or not source.gcps:
        return options | {"transform": source.transform and rasterio.Affine(*source.transform)}
    points = [rasterio.control.GroundControlPoint(*point) for point in source.gcps[0]]
    return options | {"gcps": points, "crs": source.gcps[1] or rasterio.CRS()}


def get_ground_crs(source: Georeferencing) -> str | None:
    """Return the CRS of the coordinates that `transform_points` gives."""
    if source.transform or not (source.gcps or source.rpcs):
        return source.crs
    return source.gcps[1] if source.gcps else "EPSG:4326"


def transform_points(source: Georeferencing, points: FloatArray, inverse: bool = False) -> Any:
    """Convert `points` (count, 2) from (column, row) to ground coordinates, or back."""
    if source.transform or not (source.gcps or source.rpcs):
        matrix, offset = np.hsplit(np.reshape(source.transform or np.eye(2, 3), (2, 3)), [2])
        return (
            np.linalg.solve(matrix, points.T - offset) if inverse else matrix @ points.T + offset
        ).T
    options, (x, y) = convert_to_rasterio(source), points.T
    heights = None if source.gcps else options["rpcs"].height_off
    get_transformer = import_extra("rasterio.transform", "io").get_transformer
    with get_transformer(options.get("gcps") or options["rpcs"])() as transformer:
        if inverse:
            return np.transpose(transformer.rowcol(x, y, heights, op=np.positive)[::-1])
        return np.transpose(transformer.xy(y, x, heights, offset="ul"))


def _locate_corners(source: Georeferencing, shape: Shape) -> Any:
    return transform_points(source, np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * shape[:-3:-1])


def _describe_grid_difference(
    grid: Georeferencing, shape: Shape, image: Georeferencing, image_shape: Shape
) -> str | None:
    if grid.extents and image.extents:
        names = [each and each[0] for each in image.extents]
        for own, other, *sizes in zip(
            grid.extents, image.extents, shape, image_shape, strict=False
        ):
            if own and other:
                offset = np.abs(np.subtract(own[1:], other[1:])).max()
                is_shifted = offset > 0.501 * abs(other[2] - other[1]) / min(sizes)
                if is_shifted if own[0] == other[0] else own[0] in names:
                    return f"the coordinates {grid.extents}, but the image has {image.extents}"
    if not all(each.transform or each.gcps or each.rpcs for each in (grid, image)):
        return None
    crs, image_crs = get_ground_crs(grid), get_ground_crs(image)
    own_fields, image_fields = ((each.transform, each.gcps, each.rpcs) for each in (grid, image))
    if (own_fields, crs, shape) == (image_fields, image_crs, image_shape):
        return None
    corners, image_corners = _locate_corners(grid, shape), _locate_corners(image, image_shape)
    if crs != image_crs and all(each and "GEOG" in each for each in (crs, image_crs)):
        warp = import_extra("rasterio.warp", "io")
        corners = np.transpose(warp.transform(crs, image_crs, *corners.T))
    sides = np.hypot(*(image_corners[1:3] - image_corners[0]).T)
    pixel_size = min(sides / np.minimum(shape[-2:], image_shape[-2:]))
    if np.hypot(*(corners - image_corners).T).max() <= 0.501 * pixel_size:
        return None
    names = [(each or "no CRS").split('"')[:2][-1] for each in (crs, image_crs)]
    return (
        f"the transform {grid.transform or 'of its control points'} in {names[0]}, but the image "
        f"has {image.transform or 'control points'} in {names[1]}"
    )


def check_same_grid(
    grid: Georeferencing, shape: Shape, image: Georeferencing, image_shape: Shape, name: str
) -> None:
    """Raise a ValueError if the array `name` lies over half a pixel away from its image."""
    if difference := _describe_grid_difference(grid, shape, image, image_shape):
        raise ValueError(f"{name} has {difference}. Resample it to the image's grid.")
