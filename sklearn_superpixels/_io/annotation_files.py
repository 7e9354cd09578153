"""Vector annotations from files: GDAL's formats, QuPath's GeoJSON and tables of points."""

import csv
import gzip
import io
import json
import math
import re
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._utils.validation import import_extra
from .files import is_path, name_file_in_errors
from .readers import is_image_file

# The header of each coordinate, with or without a unit; the group marks an angle.
_X_HEADER = re.compile(r"(?:x|easting|(?:decimal)?(lon|long|lng|longitude))(?:[ _(].*)?", re.I)
_Y_HEADER = re.compile(r"(?:y|northing|(?:decimal)?(lat|latitude))(?:[ _(].*)?", re.I)
_VECTOR_SUFFIXES = (".csv", ".geojson", ".gz", ".json", ".shp", ".tsv", ".txt", ".zip")
_QUPATH_PROPERTIES = {"objectType", "object_type", "isLocked"}


def _parse_coordinate(text: str, name: str, line: int) -> float:
    number = text.replace(",", ".").replace("\N{MINUS SIGN}", "-").removesuffix("°")
    with suppress(ValueError):
        if math.isfinite(value := float(number)):
            return value
    raise ValueError(f"line {line} has {name}={text!r}, which is no decimal number.")


def _read_point_table(text: str) -> Any:
    """Return the rows below the first one that names both coordinates, or None without one."""
    geopandas, pandas = import_extra("geopandas", "geo"), import_extra("pandas", "geo")
    for delimiter in "\t;|,":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        for header in rows:
            x, y = (
                max(
                    filter(None, map(pattern.fullmatch, header)),
                    key=lambda m: bool(m[1]),
                    default=None,
                )
                for pattern in (_X_HEADER, _Y_HEADER)
            )
            if not (x and y):
                continue
            records = []
            for row in filter(any, rows):
                if any(row[len(header) :]):
                    raise ValueError(
                        f"line {reader.line_num} has more cells than its header: {row}"
                    )
                record = {
                    name: cell or None for name, cell in zip(header, row, strict=False) if name
                }
                point = [
                    _parse_coordinate(record.pop(m[0], None) or "", m[0], reader.line_num)
                    for m in (x, y)
                ]
                records.append(record | {"geometry": import_extra("shapely", "geo").Point(point)})
            if not records:
                raise ValueError("it has no rows below its header.")
            table = geopandas.GeoDataFrame(records, crs="EPSG:4326" if x[1] and y[1] else None)
            for name in table.columns.drop("geometry"):
                numbers = pandas.to_numeric(table[name], errors="coerce")
                table[name] = numbers if numbers.count() == table[name].count() else table[name]
            return table
    return None


def _read_json(content: bytes) -> Any:
    """Read a collection, a bare array or a single feature. QuPath's have pixel coordinates."""
    geopandas, document = import_extra("geopandas", "geo"), json.loads(content)
    if isinstance(document, list):
        document = {"type": "FeatureCollection", "features": document}
    features = document.get("features", [document])
    table = geopandas.read_file(io.BytesIO(json.dumps(document).encode()), DATE_AS_STRING="YES")
    planes = [(each.get("geometry") or {}).get("plane") or {} for each in features]
    if any(planes):
        table["plane_z"], table["plane_t"] = (
            [each.get(axis, 0) for each in planes] for axis in "zt"
        )
    is_qupath = any(planes) or any(_QUPATH_PROPERTIES & set(table))
    table.attrs["has_pixel_coordinates"] = is_qupath and "crs" not in document
    return table


def _read_layer(path: Path, column: str | None) -> Any:
    """Read the only layer, or the only one that has `column`."""
    pyogrio = import_extra("pyogrio", "geo")
    names = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    matches = [name for name in names if column in pyogrio.read_info(path, name)["fields"]] or names
    if len(matches) != 1:
        raise ValueError(
            f"it has {len(matches)} layers with geometries, {matches}. Pass one of them, as from "
            "geopandas.read_file(path, layer=...); a table needs columns lon and lat, or x and y."
        )
    return pyogrio.read_dataframe(path, matches[0])


def is_annotation_source(source: Any) -> bool:
    """Return whether `source` holds geometries, and not a raster."""
    if not is_path(source):
        return hasattr(type(source), "geometry")
    path = Path(source)
    return path.exists() and (path.suffix.lower() in _VECTOR_SUFFIXES or not is_image_file(path))


def read_annotation_file(path: Path, column: str | None) -> Any:
    """Return the GeoDataFrame in a file. `column` selects among its layers."""
    with name_file_in_errors(path, "annotations"):
        suffix = path.suffix.lower()
        if suffix in (".json", ".geojson", ".gz"):
            return _read_json(
                gzip.decompress(path.read_bytes()) if suffix == ".gz" else path.read_bytes()
            )
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                if len(names := archive.namelist()) == 1 and names[0].endswith("json"):
                    return _read_json(archive.read(names[0]))
        is_text = suffix in (".csv", ".tsv", ".txt")
        if is_text and (table := _read_point_table(path.read_text("utf-8-sig"))) is not None:
            return table
        if not re.search("[!?;]", str(path)):
            return _read_layer(path, column)
        with tempfile.TemporaryDirectory() as directory:  # pyogrio would parse the path as a URL.
            for member in path.parent.iterdir():
                if member.name.startswith(f"{path.stem}.") and member.is_file():
                    shutil.copy(member, Path(directory, f"a{member.name.removeprefix(path.stem)}"))
            return _read_layer(Path(directory, f"a{path.suffix}"), column)
