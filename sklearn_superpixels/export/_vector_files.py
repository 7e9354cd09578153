"""Batches of polygons as GeoJSON or GeoPackage."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._io.classes import Color
from .._io.georeferencing import ignore_missing_georeferencing
from .._io.writing import write_atomically
from .._utils.validation import InvalidParameter, import_extra
from ._geopackage import update_geopackage

DRIVERS = frozendict({".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG"})
_QUPATH_KEYS = ["classification", "objectType"]
_PROPERTIES_START = re.compile(rb'"properties":\s*\{')
_INVALID_CHARACTER = re.compile(r"[\0\ud800-\udfff]")


class QuPathClasses(NamedTuple):
    column: str
    colors: Mapping[Any, Color]  # Of each value in the column.


def check_columns(table: Any, driver: str) -> None:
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


def _write_layer(batches: Iterable[Any], layer: str, geometry_type: str | None, path: Path) -> None:
    pyogrio, count = import_extra("pyogrio", "geo"), 0
    # GDAL refuses a layer name that starts with punctuation or "gpkg".
    layer = f"layer_{layer}" if re.match(r"gpkg|sqlite_|[^\w\s]", layer, re.IGNORECASE) else layer
    names = {"FID": "fid", "GEOMETRY_NAME": "geom"}
    for index, polygons in enumerate(batches):
        options = {key: _choose_unused_name(name, polygons.columns) for key, name in names.items()}
        with ignore_missing_georeferencing():
            pyogrio.write_dataframe(
                polygons,
                path,
                layer,
                "GPKG",
                geometry_type=geometry_type,
                append=index > 0,
                layer_options=options,
            )
        count += len(polygons)
    # GDAL builds the index while it closes the file, where pyogrio ignores errors.
    info = pyogrio.read_info(path, layer)
    if info["features"] != count or not info["capabilities"]["fast_spatial_filter"]:
        raise OSError("the layer is incomplete. Check the free disk space")


def _add_qupath_class(line: bytes, name: Any, colors: Mapping[Any, Color]) -> bytes:
    """Add a class to one feature, as QuPath writes it. A name with ": " is a derived class."""
    properties: dict[str, Any] = {"objectType": "annotation"}
    if name in colors:
        parts = str(name).split(": ")
        names = {"names": parts} if len(parts) > 1 else {"name": parts[0]}
        properties["classification"] = {**names, "color": colors[name]}
    text = json.dumps(properties)[1:-1].encode()
    return _PROPERTIES_START.sub(lambda match: b"%s%s," % (match[0], text), line, count=1)


def _write_geojson(batches: Iterable[Any], path: Path, qupath: QuPathClasses | None) -> None:
    """Join GDAL's documents of each batch, which have a line for each feature."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        separator = b""
        for index, polygons in enumerate(batches):
            buffer, options = io.BytesIO(), {"AUTODETECT_JSON_STRINGS": "NO"}
            own = polygons.drop(columns=_QUPATH_KEYS, errors="ignore") if qupath else polygons
            with ignore_missing_georeferencing():
                own.to_file(buffer, driver="GeoJSON", layer=path.stem, layer_options=options)
            lines = buffer.getvalue().splitlines()
            first = next(i for i, line in enumerate(lines) if line.startswith(b'"features"')) + 1
            features = [line.removesuffix(b",") for line in lines[first : first + len(polygons)]]
            if qupath:
                add = partial(_add_qupath_class, colors=qupath.colors)
                features = list(map(add, features, polygons[qupath.column].tolist(), strict=True))
            file.write(b"" if index else b"\n".join([*lines[:first], b""]))
            if features:
                file.write(separator + b",\n".join(features))
                separator = b",\n"
        file.write(b"\n]\n}\n")


def _set_crs(batches: Iterable[Any], driver: str) -> Iterator[Any]:
    for polygons in batches:
        if polygons.crs is not None:
            polygons = polygons.set_crs(crs := _make_exact_crs(polygons.crs), allow_override=True)
            if driver == "GeoJSON" and not crs.to_epsg():
                polygons = polygons.to_crs("EPSG:4326")
        yield polygons


def write_batches(
    batches: Iterable[Any],
    path: Path,
    qupath: QuPathClasses | None,
    geometry_type: str | None = None,
) -> None:
    """Write at least one GeoDataFrame, all with the same columns and CRS, as one layer."""
    batches = _set_crs(batches, driver := DRIVERS[path.suffix.lower()])
    if driver == "GPKG":
        update_geopackage(path, partial(_write_layer, batches, path.stem, geometry_type))
    else:
        _write_geojson(batches, path, qupath)
