"""Superpixels as GeoDataFrames, GeoJSON and GeoPackage."""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._core.segmentation import Segmentation, as_segmentation, make_region_map
from .._io.classes import Color, make_color
from .._io.files import is_path
from .._io.georeferencing import Georeferencing, get_ground_crs, transform_points
from .._io.masks import open_label_map
from .._io.metadata import LazyImage
from .._io.readers import HEADER, open_source
from .._io.writing import FilePath, check_output_path
from .._utils.arrays import ObjectArray
from .._utils.validation import InvalidParameter, check_real, import_extra
from ._attributes import find_classes, holds_masks, make_attribute_table
from ._geometry import make_polygons, simplify_polygons
from ._vector_files import DRIVERS, QuPathClasses, check_columns, write_batches
lazy from ._tiled import TiledPolygons

MAX_WHOLE_PIXELS = 4096**2  # Larger labels that are not in memory are read by tiles.
TILE_SIZE = 1024
MIN_BATCH_VERTICES = 1 << 20  # Each batch opens the file.


def _make_frame(table: Any, polygons: ObjectArray, location: Georeferencing) -> Any:
    geopandas, shapely = import_extra("geopandas", "geo"), import_extra("shapely", "geo")
    if location._is_georeferenced:
        polygons = shapely.transform(polygons, partial(transform_points, location))
    return geopandas.GeoDataFrame(table, geometry=polygons, crs=get_ground_crs(location))


def make_geodataframe(segmentation: Any, properties: Any = None, *, tolerance: float = 0.0) -> Any:
    """Convert each superpixel to a polygon with attributes.

    The polygons are valid, keep their holes, and cover the labeled pixels without gaps or
    overlaps. A label with several connected components becomes a MultiPolygon.

    Parameters
    ----------
    segmentation : Segmentation, label map or pair (image, labels)
        A 2-D segmentation. Without georeferencing, coordinates are in pixels from the top left
        corner of the image, with y pointing down.
    properties : DataFrame, Series, mapping or array, optional
        Attributes, with one row for each segment. Rows are matched by a "label" column or index
        if there is one. A mask in the image's shape, such as a prediction, gives each segment its
        most frequent value. Unnamed columns are called "value", or "value_0", "value_1", ...
    tolerance : float, default=0.0
        The degree of simplification in pixels, as in `shapely.coverage_simplify`. Borders with
        no-data and the image edge stay exact. With 0, polygons follow pixel edges.

    Returns
    -------
    geopandas.GeoDataFrame
        The columns "label", those of `properties`, and "geometry". Row i describes label i.

    Raises
    ------
    ValueError
        If `segmentation` is 3-D, or `properties` does not match its segments.

    Examples
    --------
    >>> from sklearn_superpixels.export import make_geodataframe
    >>> polygons = make_geodataframe([[0, 0, 1], [0, 1, 1]], {"crop": ["rye", "oats"]})
    >>> polygons["crop"].tolist(), polygons.area.tolist()
    (['rye', 'oats'], [3.0, 3.0])
    """
    import_extra("geopandas", "geo")
    segmentation, tolerance = as_segmentation(segmentation), check_real(tolerance, "tolerance", 0)
    if segmentation.ndim != 2:
        raise ValueError(f"Polygons need a 2-D segmentation; got shape {segmentation.shape}.")
    table = make_attribute_table(segmentation, properties)
    polygons = make_polygons(segmentation.labels, segmentation.n_segments)
    if tolerance and len(polygons):
        polygons = simplify_polygons(polygons, make_region_map(segmentation).adjacency, tolerance)
    return _make_frame(table, polygons, segmentation)


def _select_qupath_classes(
    table: Any, path: Path, location: Georeferencing, colors: Mapping[Any, Color] | None = None
) -> QuPathClasses | None:
    """Check that the format can hold `table`, and return its classes if QuPath may read it."""
    check_columns(table, driver := DRIVERS[path.suffix.lower()])
    if driver != "GeoJSON" or get_ground_crs(location) or (classes := find_classes(table)) is None:
        return None
    if not all(map(np.isscalar, classes.dropna())):  # Such as QuPath's own objects.
        return None
    names = classes.dropna().drop_duplicates().tolist()
    names.sort(key=str if classes.dtype.kind == "O" else None)
    return QuPathClasses(classes.name, colors or {n: make_color(i) for i, n in enumerate(names)})


def write_tiled_polygons(
    polygons: TiledPolygons,
    table: Any,
    location: Georeferencing,
    path: Path,
    tolerance: float,
    colors: Mapping[Any, Color] | None = None,
) -> None:
    """Write `polygons`, of which the i-th has row i of `table`."""
    count_vertices = import_extra("shapely", "geo").get_num_coordinates

    def generate_frames() -> Iterator[Any]:
        parts, size = list[Any](), 0
        for part in itertools.chain(polygons.generate_batches(tolerance), [None]):
            if parts and (part is None or size >= MIN_BATCH_VERTICES):
                rows, geometries = map(np.concatenate, zip(*parts, strict=True))
                parts, size = [], 0
                yield _make_frame(table.iloc[rows].reset_index(drop=True), geometries, location)
            if part is not None:
                parts.append(part)
                size += count_vertices(part[1]).sum()

    qupath = _select_qupath_classes(table, path, location, colors)
    write_batches(generate_frames(), path, qupath, polygons.geometry_type)


def _open_large_labels(source: Any, properties: Any, tile_size: Any) -> LazyImage | None:
    """Open the label map `source` if it is to be read by tiles."""
    is_loaded = type(source) in (np.ndarray, Segmentation) or not hasattr(source, "shape")
    if tile_size is None and is_loaded and not is_path(source):
        return None
    shape = open_source(source, HEADER).shape
    if tile_size is None and (len(shape) != 2 or math.prod(shape) <= MAX_WHOLE_PIXELS):
        return None
    if holds_masks(properties, shape):
        if tile_size is None:
            return None
        raise InvalidParameter("With tile_size, properties needs a row for each segment, no mask.")
    labels = open_label_map(source)
    if len(labels.shape) != 2 or np.dtype(labels.array.dtype).kind not in "biu":
        raise ValueError(
            f"Polygons need 2-D integer labels; got shape {labels.shape} and {labels.array.dtype}."
        )
    return labels


def write_polygons(
    segmentation: Any,
    path: FilePath,
    properties: Any = None,
    *,
    tolerance: float = 0.0,
    tile_size: int | None = None,
) -> None:
    """Write the result of `make_geodataframe` as GeoJSON or GeoPackage.

    Parameters
    ----------
    segmentation : Segmentation, label map or pair (image, labels)
        A 2-D segmentation. Without a CRS, coordinates are in pixels at full resolution, and
        GeoJSON has its classes as QuPath reads them.
    path : str or path-like
        A ".geojson", ".json" or ".gpkg" file. The layer is named after its stem, and other layers
        of an existing GeoPackage are kept. GeoJSON can name a CRS only by its EPSG code; with any
        other CRS, it is written in longitude and latitude.
    properties : DataFrame, Series, mapping or array, optional
        Attributes, as for `make_geodataframe`.
    tolerance : float, default=0.0
        The degree of simplification in pixels, as for `make_geodataframe`.
    tile_size : int, optional
        Read the labels by tiles of this side, in bounded memory. By default, a file or lazy array
        of over 16 megapixels is read so. Segments stay whole, but rows are not in label order.

    Raises
    ------
    ValueError
        If `path` has another suffix, `segmentation` is 3-D, or `properties` does not match it,
        or has a column whose name or values the format cannot hold.
    OSError
        If the disk is full, or another program has locked the GeoPackage. The file is unchanged.
    """
    path = check_output_path(path, "path", DRIVERS, segmentation=segmentation)
    tolerance = check_real(tolerance, "tolerance", 0)
    if labels := _open_large_labels(segmentation, properties, tile_size):
        polygons = TiledPolygons(labels, TILE_SIZE if tile_size is None else tile_size)
        segments = SimpleNamespace(shape=labels.shape, n_segments=len(polygons.values))
        table = make_attribute_table(segments, properties)
        return write_tiled_polygons(polygons, table, labels.metadata, path, tolerance)
    segmentation = as_segmentation(segmentation)
    frame = make_geodataframe(segmentation, properties, tolerance=tolerance)
    qupath = _select_qupath_classes(frame.drop(columns="geometry"), path, segmentation)
    write_batches([frame], path, qupath)
