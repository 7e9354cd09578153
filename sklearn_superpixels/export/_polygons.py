"""Superpixels as GeoDataFrames, GeoJSON and GeoPackage."""

import io
import shutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.containers import Segmentation, as_segmentation
from .._io.georeferencing import ignore_missing_georeferencing
from .._io.masks import count_overlaps
from .._io.writing import FilePath, check_output_path, write_atomically
from .._utils.validation import InvalidParameter, check_real, import_extra
from ._geometry import make_polygons

DRIVERS = frozendict({".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG"})


def _reduce_to_segments(segmentation: Segmentation, values: Any) -> Any:
    """Replace a mask by its most frequent value in each segment. Other `values` pass through."""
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
        values = np.asanyarray(properties)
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
    segmentation : Segmentation, label array or pair (image, labels)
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
        polygons = shapely.coverage_simplify(polygons, tolerance, simplify_boundary=False)
    if segmentation.transform is not None:
        a, b, c, d, e, f = segmentation.transform
        polygons = shapely.transform(
            polygons, lambda x, y: (a * x + b * y + c, d * x + e * y + f), interleaved=False
        )
    return geopandas.GeoDataFrame(table, geometry=polygons, crs=segmentation.crs)


def write_polygons(
    segmentation: Any, path: FilePath, properties: Any = None, *, tolerance: float = 0.0
) -> None:
    """Write the result of `make_geodataframe` as GeoJSON or GeoPackage.

    Parameters
    ----------
    segmentation : Segmentation, label array or pair (image, labels)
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
        If `path` has another suffix, `segmentation` is 3-D, or `properties` does not match it.
    """
    path = check_output_path(path, "path", DRIVERS, segmentation=segmentation)
    polygons = make_geodataframe(segmentation, properties, tolerance=tolerance)
    driver = DRIVERS[path.suffix.lower()]
    if driver == "GeoJSON" and polygons.crs is not None:
        polygons = polygons.to_crs(polygons.crs.to_epsg() or "EPSG:4326")
    with write_atomically(path) as temporary_path, ignore_missing_georeferencing():
        if driver == "GeoJSON":  # GDAL would not report a failure to write the last bytes.
            polygons.to_file(buffer := io.BytesIO(), driver=driver, layer=path.stem)
            temporary_path.write_bytes(buffer.getbuffer())
            return
        if path.exists():
            shutil.copyfile(path, temporary_path)
        polygons.to_file(temporary_path, driver=driver, layer=path.stem)
