"""Superpixels as GeoDataFrames, GeoJSON and GeoPackage."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._core.segmentation import Segmentation, as_segmentation, make_region_map
from .._core.targets import count_overlaps
from .._io.data_arrays import is_data_array
from .._io.georeferencing import get_ground_crs, ignore_missing_georeferencing, transform_points
from .._io.masks import read_label_map
from .._io.writing import FilePath, check_output_path, write_bytes
from .._utils.validation import InvalidParameter, check_real, import_extra
from ._geometry import make_polygons, simplify_polygons
from ._geopackage import update_geopackage

DRIVERS = frozendict({".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG"})
_INVALID_CHARACTER = re.compile(r"[\0\ud800-\udfff]")


def _reduce_to_segments(segmentation: Segmentation, values: Any) -> Any:
    """Replace a mask by its most frequent value in each segment. Other `values` pass through."""
    if is_data_array(values) and values.ndim > 1:
        values = read_label_map(values, segmentation)
    if getattr(values, "shape", None) != segmentation.shape:
        return values
    overlaps, classes = count_overlaps(segmentation.labels, values, None, segmentation.n_segments)
    indices = np.full(segmentation.n_segments, -1)
    if overlaps.nnz:
        indices = np.where(np.diff(overlaps.indptr) > 0, overlaps.argmax(axis=1), -1)
    return import_extra("pandas", "geo").Series(classes).reindex(indices).array


def _make_attribute_table(segmentation: Segmentation, properties: Any) -> Any:
    """Return a DataFrame with the column "label", then `properties`. Row i describes label i."""
    pandas, labels = import_extra("pandas", "geo"), np.arange(segmentation.n_segments)
    if properties is None:
        return pandas.DataFrame({"label": labels})
    if isinstance(properties, pandas.Series):
        properties = properties.to_frame("value" if properties.name is None else properties.name)
    elif not isinstance(properties, Mapping | pandas.DataFrame):
        values = np.asanyarray(
            _reduce_to_segments(segmentation, properties)
            if is_data_array(properties)
            else properties
        )
        is_table = values.ndim == 2 and values.shape != segmentation.shape
        properties = (
            {f"value_{index}": column for index, column in enumerate(values.T)}
            if is_table
            else {"value": values}
        )
    if isinstance(properties, Mapping):
        properties = {
            name: _reduce_to_segments(segmentation, values) for name, values in properties.items()
        }
        if any(np.ndim(values) > 1 for values in properties.values()):
            raise InvalidParameter(
                f"Each column of properties must have shape ({len(labels)},) or "
                f"{segmentation.shape}; got {[np.shape(each) for each in properties.values()]}."
            )
        is_constant = all(np.ndim(values) == 0 for values in properties.values())
        properties = pandas.DataFrame(properties, labels if is_constant else None)
    if len(properties) != len(labels):
        raise InvalidParameter(
            f"properties must have one row for each of the {len(labels)} segments; got "
            f"{len(properties)}."
        )

    table = properties.rename(columns=str)
    if "label" in table.index.names and "label" not in table:
        table = table.reset_index("label")
    if "label" not in table:  # A sorted table keeps its original row numbers as its index.
        is_permuted = table.index.sort_values().equals(pandas.RangeIndex(len(labels)))
        table.insert(0, "label", table.index if is_permuted else labels)
    table = table.reset_index(drop=True).sort_values("label", ignore_index=True)
    if "geometry" in table or not np.array_equal(table["label"], labels):
        raise InvalidParameter(
            "properties must have no column 'geometry', and a column 'label' only if it holds "
            "each segment's label once. Rename the column."
        )
    return table[["label", *table.columns.drop("label")]]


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
    geopandas, shapely = import_extra("geopandas", "geo"), import_extra("shapely", "geo")
    segmentation, tolerance = as_segmentation(segmentation), check_real(tolerance, "tolerance", 0)
    if segmentation.ndim != 2:
        raise ValueError(f"Polygons need a 2-D segmentation; got shape {segmentation.shape}.")
    table = _make_attribute_table(segmentation, properties)
    polygons = make_polygons(segmentation.labels, segmentation.n_segments)
    if tolerance and len(polygons):
        polygons = simplify_polygons(polygons, make_region_map(segmentation).adjacency, tolerance)
    if segmentation._is_georeferenced:
        polygons = shapely.transform(polygons, partial(transform_points, segmentation))
    return geopandas.GeoDataFrame(table, geometry=polygons, crs=get_ground_crs(segmentation))


def _check_columns(table: Any, driver: str) -> None:
    """Raise for the names and values that GDAL would change or drop."""
    counts = Counter(name.lower() if driver == "GPKG" else name for name in table.columns)
    for name, column in table.items():
        texts = [name, *column.dropna()] if column.dtype.kind == "O" else [name]
        if counts[name.lower() if driver == "GPKG" else name] > 1 or not name:
            cause = "has an empty or repeated name; a GeoPackage ignores case"
        elif any(isinstance(text, str) and _INVALID_CHARACTER.search(text) for text in texts):
            cause = "has a null character or invalid Unicode"
        elif driver == "GeoJSON" and column.dtype.kind == "f" and np.isinf(column).any():
            cause = "has infinite values, which GeoJSON cannot hold"
        elif column.dtype.kind == "u" and len(column.dropna()) and column.max() >= 2**63:
            cause = "has integers of more than 63 bits"
        else:
            continue
        raise InvalidParameter(f"The column {name!r} of properties {cause}.")


def _make_exact_crs(crs: Any) -> Any:
    """Return `crs` with no EPSG code unless that is equivalent. pyogrio takes a similar one."""

    class ExactCRS(import_extra("pyproj", "geo").CRS):  # type: ignore[misc]
        def to_epsg(self, min_confidence: int = 70) -> int | None:
            code: int | None = super().to_epsg(min_confidence)
            return code if code and self.equals(code, ignore_axis_order=True) else None

        def to_wkt(self, *_: Any, **__: Any) -> Any:  # pyogrio asks for the lossy version 1.
            return super().to_wkt()

    return ExactCRS(crs)


def _choose_unused_name(name: str, columns: Any) -> str:
    is_used = name in map(str.lower, columns)
    return _choose_unused_name(f"{name}_", columns) if is_used else name


def _write_layer(polygons: Any, layer: str, path: Path) -> None:
    pyogrio = import_extra("pyogrio", "geo")
    # GDAL refuses a layer name that starts with punctuation or "gpkg".
    layer = f"layer_{layer}" if re.match(r"gpkg|sqlite_|[^\w\s]", layer, re.IGNORECASE) else layer
    names = {"FID": "fid", "GEOMETRY_NAME": "geom"}
    options = {key: _choose_unused_name(name, polygons.columns) for key, name in names.items()}
    pyogrio.write_dataframe(polygons, path, layer, "GPKG", layer_options=options)
    # GDAL builds the index while it closes the file, where pyogrio ignores errors.
    info = pyogrio.read_info(path, layer)
    if info["features"] != len(polygons) or not info["capabilities"]["fast_spatial_filter"]:
        raise OSError("the layer is incomplete. Check the free disk space")


def write_polygons(
    segmentation: Any, path: FilePath, properties: Any = None, *, tolerance: float = 0.0
) -> None:
    """Write the result of `make_geodataframe` as GeoJSON or GeoPackage.

    Parameters
    ----------
    segmentation : Segmentation, label map or pair (image, labels)
        A 2-D segmentation. Without georeferencing, coordinates are in pixels, as QuPath reads them.
    path : str or path-like
        A ".geojson", ".json" or ".gpkg" file. The layer is named after its stem, and other layers
        of an existing GeoPackage are kept. GeoJSON can name a CRS only by its EPSG code; with any
        other CRS, it is written in longitude and latitude.
    properties : DataFrame, Series, mapping or array, optional
        Attributes, as for `make_geodataframe`.
    tolerance : float, default=0.0
        The degree of simplification in pixels, as for `make_geodataframe`.

    Raises
    ------
    ValueError
        If `path` has another suffix, `segmentation` is 3-D, or `properties` does not match it,
        or has a column whose name or values the format cannot hold.
    OSError
        If the disk is full, or another program has locked the GeoPackage. The file is unchanged.
    """
    path = check_output_path(path, "path", DRIVERS, segmentation=segmentation)
    polygons = make_geodataframe(segmentation, properties, tolerance=tolerance)
    driver = DRIVERS[path.suffix.lower()]
    _check_columns(polygons.drop(columns="geometry"), driver)
    if polygons.crs is not None:
        crs = _make_exact_crs(polygons.crs)
        polygons = polygons.set_crs(crs, allow_override=True)
        if driver == "GeoJSON" and not crs.to_epsg():
            polygons = polygons.to_crs("EPSG:4326")
    with ignore_missing_georeferencing():
        if driver == "GPKG":
            update_geopackage(path, partial(_write_layer, polygons, path.stem))
        else:
            buffer, options = io.BytesIO(), {"AUTODETECT_JSON_STRINGS": "NO"}
            polygons.to_file(buffer, driver=driver, layer=path.stem, layer_options=options)
            write_bytes(path, buffer.getbuffer())
