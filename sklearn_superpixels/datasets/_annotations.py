"""Training masks from vector annotations."""

import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._io.annotation_files import read_annotation_file
from .._io.axes import ChannelAxis
from .._io.files import is_path
from .._io.georeferencing import (
    Georeferencing,
    get_ground_crs,
    ignore_missing_georeferencing,
    transform_points,
)
from .._io.metadata import ReadRequest
from .._io.readers import open_source
from .._utils.arrays import ClassArray, IndexArray
from .._utils.validation import InvalidParameter, check_real, import_extra


def _get_class_name(value: Any) -> Any:
    """Return the name of one of QuPath's classes, which may be derived, or any other `value`."""
    if isinstance(value, dict):
        return ": ".join(value["names"]) if "names" in value else value.get("name")
    return value


def _select_annotations(annotations: Any, column: str | None) -> tuple[Any, Any]:
    """Return the rows that have a geometry and a class, and their classes."""
    if is_path(annotations):
        annotations = read_annotation_file(Path(annotations).absolute(), column)
    if not isinstance(annotations, import_extra("geopandas", "geo").GeoDataFrame):
        raise TypeError(
            "annotations must be a GeoDataFrame or the path of a vector file; got "
            f"{type(annotations).__name__}."
        )
    columns = [name for name in annotations.columns if name != annotations.geometry.name]
    if column is None and "classification" in columns:  # QuPath's name.
        column = "classification"
    matches = [
        name for name in columns if column is None or str(name).lower() == str(column).lower()
    ]
    column = matches[0] if len(matches) == 1 else column
    if column not in columns:
        raise InvalidParameter(f"column must be one of {columns}; got {column!r}.")
    geometries, classes = annotations.geometry, annotations[column].map(_get_class_name)
    is_used = ~(geometries.isna() | geometries.is_empty | classes.isna()).to_numpy()
    if not is_used.any():
        raise ValueError(f"annotations has no geometry with a class in column {column!r}.")
    return annotations[is_used], classes[is_used]


def _convert_to_pixels(annotations: Any, image: Georeferencing) -> Any:
    """Return the geometries as an array, in the pixel coordinates of `image`."""
    geometries, crs = annotations.geometry, get_ground_crs(image)
    # A GeoJSON file in pixel coordinates also claims to be in degrees, but spans many pixels.
    extent = np.ptp(geometries.total_bounds.reshape(2, 2), axis=0).max()
    if annotations.attrs.get("has_pixel_coordinates") and (extent >= 2 or crs is None):
        image = Georeferencing(transform=image.base_transform)
    elif crs is not None and geometries.crs is not None:
        geometries = geometries.to_crs(crs)
    elif (
        geometries.crs is not None
        and not (crs or image.transform != image.base_transform)
        and (geometries.crs.is_projected or (0 < extent < 2 and len(geometries) > 1))
    ):
        raise ValueError(
            f"annotations has the CRS {geometries.crs.name}, but image is not georeferenced. "
            "Pass the GeoTIFF's path or a DataArray; for pixel coordinates, remove the CRS."
        )
    convert = partial(transform_points, image, inverse=True)
    with np.errstate(invalid="ignore"):  # Points that the CRS cannot hold are infinite.
        return import_extra("shapely", "geo").transform(geometries.to_numpy(), convert)


def _get_planes(annotations: Any, shape: tuple[int, ...]) -> IndexArray:
    """Return the slice of each annotation."""
    is_qupath = annotations.attrs.get("has_pixel_coordinates")
    if len(shape) != 2 and not is_qupath:
        raise ValueError(f"Annotations need an image with 2 spatial axes; got shape {shape}.")
    for name in ("plane_t", "plane_z")[: 4 - len(shape)]:
        if name in annotations and len(planes := set(annotations[name])) > 1:
            raise ValueError(
                f"annotations lie in the planes {name[-1]}={sorted(planes)}, but the image has "
                f"shape {shape}. Export the annotations of one plane."
            )
    has_depth = len(shape) == 3 and "plane_z" in annotations
    return np.asarray(annotations["plane_z"] if has_depth else np.zeros(len(annotations), int))


def _encode_classes(classes: Any, ignore_label: Any) -> tuple[IndexArray, ClassArray]:
    """Return each annotation's index, counted from 1, into the distinct classes, and those."""
    values = np.array(classes.tolist())
    if values.dtype.kind == "f" and (values == np.rint(values)).all():
        values = values.astype(np.int64)  # pandas stores integers with gaps as floats.
    table, indices = np.unique(values, return_inverse=True)
    if table.dtype.kind in "biu":
        bounds = (min(int(table[0]), -1), -abs(int(table[-1])) - 1)
        table = table.astype(np.result_type(*map(np.min_scalar_type, bounds)))
    if ignore_label in table.tolist():
        raise InvalidParameter(
            f"ignore_label={ignore_label!r} is one of the classes. Pass another ignore_label, here "
            "and to the estimator."
        )
    return indices + 1, table


def _split_geometries(geometries: Any, buffer: float, box: Any) -> tuple[Any, IndexArray]:
    """Return the simple parts that touch `box` in the order of drawing, and the owner of each."""
    shapely = import_extra("shapely", "geo")
    owners = np.flatnonzero(np.isfinite(shapely.bounds(geometries)).all(axis=1))
    parts = shapely.make_valid(geometries[owners], method="structure")  # Outlines may cross.
    for _ in range(2):  # A collection may hold multi-part geometries.
        parts, part_owners = shapely.get_parts(parts, return_index=True)
        owners = owners[part_owners]
    is_inside = shapely.intersects(parts, box)
    parts, owners = parts[is_inside], owners[is_inside]
    dimensions = shapely.get_dimensions(parts)
    is_polygon = dimensions == 2
    sizes = np.where(is_polygon, shapely.area(parts), shapely.length(parts))
    is_subpixel = is_polygon & (sizes < 1)  # Such a polygon may contain no pixel center.
    parts[is_subpixel] = shapely.point_on_surface(parts[is_subpixel])
    if buffer:  # A disc of the minimum radius always contains a pixel center.
        parts[~is_polygon] = shapely.buffer(parts[~is_polygon], max(buffer, math.sqrt(0.51)))
    order = np.lexsort((-sizes, -dimensions))
    return parts[order], owners[order]


class PixelAnnotations:
    """Annotations in the pixel coordinates of an image, which are rasterized by windows."""

    def __init__(
        self, annotations: Any, image: Any, column: str | None, buffer: float, ignore_label: Any
    ) -> None:
        shapely, self._ignore_label = import_extra("shapely", "geo"), ignore_label
        annotations, classes = _select_annotations(annotations, column)
        self._shape, location = image.shape, getattr(image, "metadata", image)
        planes = _get_planes(annotations, self._shape)
        geometries = _convert_to_pixels(annotations, location)
        indices, self.classes = _encode_classes(classes, ignore_label)
        depth, height, width = (1, *self._shape)[-3:]
        geometries = np.where((planes >= 0) & (planes < depth), geometries, None)
        self.parts, owners = _split_geometries(geometries, buffer, shapely.box(0, 0, width, height))
        self._planes, self._indices = planes[owners], indices[owners]
        self._tree = shapely.STRtree(self.parts)
        self.n_annotations, self.inside = len(geometries), set(owners.tolist())
        crs = annotations.crs if get_ground_crs(location) else None
        self._description = (
            f"they span {annotations.total_bounds.tolist()} in "
            f"{f'CRS {crs.name}' if crs else "the image's units"}, and the image has shape "
            f"{self._shape} and transform {location.transform}"
        )

    def replace_classes_with_indices(self) -> ClassArray:
        """Make masks hold int16 indices, which are smaller than text. Return the classes."""
        classes, self.classes = self.classes, np.arange(len(self.classes), dtype=np.int16)
        return classes

    def report_outside(self, has_labels: bool) -> None:
        """Raise if no pixel `has_labels`, and warn if some annotations lie outside the image."""
        if not has_labels:
            raise ValueError(f"No annotation lies within the image: {self._description}.")
        if n_outside := self.n_annotations - len(self.inside):
            message = f"{n_outside} of {self.n_annotations} annotations lie outside the image."
            warnings.warn(message, stacklevel=3)

    def list_boxes(self) -> IndexArray:
        """Return the first and last pixel index of each part, as (n_parts, 2, ndim)."""
        corners = import_extra("shapely", "geo").bounds(self.parts).reshape(-1, 2, 2)[..., ::-1]
        boxes = np.dstack([np.column_stack([self._planes] * 2), corners])[..., -len(self._shape) :]
        return np.asarray(boxes.clip(0, np.subtract(self._shape, 1)), np.intp)

    def burn_indices(self, window: tuple[slice, ...]) -> IndexArray:
        """Return each pixel's index into `classes`, counted from 1, or 0 if it has none."""
        shapely, features = import_extra("shapely", "geo"), import_extra("rasterio.features", "io")
        planes, rows, columns = (slice(0, 1), *window)[-3:]
        shape = [span.stop - span.start for span in (planes, rows, columns)]
        burned = np.zeros(shape, np.min_scalar_type(len(self.classes)))
        box = shapely.box(columns.start, rows.start, columns.stop, rows.stop)
        found = np.sort(self._tree.query(box, "intersects"))
        transform = import_extra("rasterio", "io").Affine.translation(columns.start, rows.start)
        for z in set(self._planes[found].tolist()) & set(range(planes.start, planes.stop)):
            selected = found[self._planes[found] == z]
            pairs = zip(self.parts[selected], self._indices[selected].tolist(), strict=True)
            with ignore_missing_georeferencing():
                features.rasterize(pairs, out=burned[z - planes.start], transform=transform)
        return burned.reshape(shape[-len(window) :])

    def decode_indices(self, burned: IndexArray) -> ClassArray:
        """Return the mask of classes for the result of `burn_indices`."""
        table, ignore_label = self.classes, self._ignore_label
        if table.dtype.kind in "iuf" and isinstance(ignore_label, int | float | np.number):
            dtype = np.result_type(table, np.min_scalar_type(ignore_label))
            return np.concatenate([[ignore_label], table]).astype(dtype)[burned]
        values, is_labeled = np.zeros(burned.shape, table.dtype), burned > 0
        values[is_labeled] = table[burned[is_labeled] - 1]
        return np.ma.masked_array(values, ~is_labeled)


def rasterize_annotations(
    annotations: Any,
    image: Any,
    *,
    column: str | None = None,
    buffer: float = 0.0,
    ignore_label: Any = -1,
    channel_axis: ChannelAxis = "auto",
) -> ClassArray:
    """Burn points, lines and polygons into a training mask on the grid of an image.

    A point labels the pixel that contains it, a line the pixels along it, and a polygon the
    pixels whose centers it contains, or one pixel if it is smaller than that. Where annotations
    overlap, the smaller one wins, and among equal ones the later. This needs the ``geo`` extra.

    Parameters
    ----------
    annotations : geopandas.GeoDataFrame or path
        The geometries and their classes, such as a GeoPackage, GeoJSON, Shapefile, or a CSV with
        the columns "lon" and "lat", or "x" and "y". They are reprojected to the CRS of `image`.
        If `image` is not georeferenced, or the file is from QuPath, they are in pixel
        coordinates: x is the column and y the row, from the top left corner at full resolution.
    image : path, DataArray, array, Segmentation or FeatureImage
        Supplies the shape and the georeferencing. The pixels of a file are not read. A volume
        needs annotations with QuPath's planes.
    column : str, optional
        The column of classes; needed if there are several and none is "classification". Rows
        without a class are skipped.
    buffer : float, default=0.0
        A radius, in pixels, by which points and lines are widened.
    ignore_label : scalar, default=-1
        The value of unlabeled pixels.
    channel_axis : "auto", int, str or None, default="auto"
        The channel axis of `image`, where it is ambiguous.

    Returns
    -------
    ndarray or numpy.ma.MaskedArray, in the spatial shape of `image`
        The class of each pixel. Numeric classes have `ignore_label` where there is none; text
        classes are masked there.

    Raises
    ------
    ValueError
        If no annotation lies within the image, or a class equals `ignore_label`.

    Warns
    -----
    UserWarning
        With the number of annotations that lie outside the image.

    Examples
    --------
    >>> import geopandas, numpy as np, shapely
    >>> from sklearn_superpixels.datasets import rasterize_annotations
    >>> shapes = [shapely.box(0, 0, 2, 2), shapely.Point(3.5, 0.5)]
    >>> annotations = geopandas.GeoDataFrame({"class": [4, 7]}, geometry=shapes)
    >>> rasterize_annotations(annotations, np.zeros((2, 4))).tolist()
    [[4, 4, -1, 7], [4, 4, -1, -1]]
    """
    buffer = check_real(buffer, "buffer", 0)
    if not isinstance(image, Georeferencing):
        image = open_source(image, ReadRequest(channel_axis, access="header"))
    located = PixelAnnotations(annotations, image, column, buffer, ignore_label)
    burned = located.burn_indices(tuple(slice(0, size) for size in image.shape))
    located.report_outside(bool(burned.any()))
    return located.decode_indices(burned)
