"""The polygons of a label map, as a coverage: neighbors share identical vertices."""

import itertools
from array import array
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from .._utils.arrays import IndexArray, LabelArray, MaskArray, ObjectArray
from .._utils.validation import import_extra

BATCH_SIZE = 128  # Polygons that are simplified together, unless an island has more.


class Rings(NamedTuple):
    """The closed rings of the connected components of a label map, each exterior first."""

    vertices: IndexArray  # (n_vertices, 2): x and y of pixel corners, ring after ring.
    vertex_rings: IndexArray  # The ring of each vertex.
    ring_components: IndexArray
    component_labels: IndexArray


def _trace_rings(labels: LabelArray) -> Rings:
    shapes = import_extra("rasterio.features", "geo").shapes
    coordinates, ring_lengths, ring_counts, component_labels = array("d"), [], [], []
    for polygon, label in shapes(labels, labels >= 0 if labels.min() < 0 else None):
        for ring in polygon["coordinates"]:
            coordinates.fromlist([*itertools.chain.from_iterable(ring)])
            ring_lengths.append(len(ring))
        ring_counts.append(len(polygon["coordinates"]))
        component_labels.append(label)
    return Rings(
        np.frombuffer(coordinates).astype(np.int64).reshape(-1, 2),
        np.arange(len(ring_lengths), dtype=np.int32).repeat(ring_lengths),
        np.arange(len(ring_counts)).repeat(ring_counts),
        np.array(component_labels, np.int64),
    )


def _insert_junctions(rings: Rings, is_corner: MaskArray) -> Rings:
    """Add a vertex wherever the corner of another ring lies on a straight edge.

    GDAL omits collinear vertices. Without them, neighbors are simplified and reprojected
    differently, which opens gaps.
    """
    row_length, is_corner = is_corner.shape[1], is_corner.ravel()
    corners = rings.vertices[:, 1] * row_length + rings.vertices[:, 0]
    is_corner[corners] = True
    # Follow each edge in steps of one pixel, and go from one ring to the next in a single step.
    offsets, starts_ring = np.diff(corners, prepend=0), np.diff(rings.vertex_rings, prepend=-1) > 0
    lengths = np.where(np.abs(offsets) < row_length, offsets, offsets // row_length)
    lengths = np.where(starts_ring, 1, np.abs(lengths))
    points = (offsets // lengths).repeat(lengths).cumsum()
    is_kept = is_corner[points]
    rows, columns = np.divmod(points[is_kept], row_length)
    return rings._replace(
        vertices=np.column_stack([columns, rows]),
        vertex_rings=rings.vertex_rings.repeat(lengths)[is_kept],
    )


def make_polygons(
    labels: LabelArray, n_segments: int, is_corner: MaskArray | None = None, origin: Any = (0, 0)
) -> ObjectArray:
    """Return the geometry of each label in pixel coordinates; a MultiPolygon if disconnected.

    A tile has an `origin`, and `is_corner` marks the pixel corners at which its neighbors turn.
    """
    shapely = import_extra("shapely", "geo")
    if n_segments == 0:
        return np.empty(0, object)
    is_corner = np.zeros(np.add(labels.shape, 1), bool) if is_corner is None else is_corner
    rings = _insert_junctions(_trace_rings(labels), is_corner)
    outlines = shapely.linearrings(rings.vertices + origin[::-1], indices=rings.vertex_rings)
    components = shapely.polygons(outlines, indices=rings.ring_components)
    order = np.argsort(rings.component_labels, kind="stable")
    components, component_labels = components[order], rings.component_labels[order]
    polygons = np.empty(n_segments, object)
    polygons[component_labels] = components
    is_part = np.bincount(component_labels)[component_labels] > 1
    if is_part.any():
        shapely.multipolygons(components[is_part], indices=component_labels[is_part], out=polygons)
    return polygons


def simplify_polygons(polygons: ObjectArray, adjacency: Any, tolerance: float) -> ObjectArray:
    """Simplify the borders between `polygons`, a few islands at a time.

    Outlines stay exact, so islands do not interact. GEOS takes superlinear time on many of them.
    """
    simplify, simplified = import_extra("shapely", "geo").coverage_simplify, polygons.copy()
    islands = csgraph.connected_components(adjacency, directed=False)[1]
    sizes = np.bincount(islands)
    batches = (np.cumsum(np.where(sizes > 1, sizes, 0)) // BATCH_SIZE)[islands]
    members = np.flatnonzero(sizes[islands] > 1)
    members = members[np.argsort(batches[members], kind="stable")]
    for batch in filter(len, np.split(members, np.flatnonzero(np.diff(batches[members])) + 1)):
        simplified[batch] = simplify(polygons[batch], tolerance, simplify_boundary=False)
    return simplified
