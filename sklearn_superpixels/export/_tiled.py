"""The polygons of a large raster, tile by tile. Each is joined when its last piece is traced."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.regions import find_components
from .._engine import RunLengthLabels, intersect_labels
from .._io.masks import relabel_sequential
from .._io.metadata import LazyImage
from .._utils.arrays import IndexArray, LabelArray, MaskArray, ObjectArray
from .._utils.validation import import_extra
from ..tiling._strips import cache_strips
from ..tiling._tiles import Task, TileGrid, TileSize
from ..tiling._windows import Source, Window, get_origin
from ._geometry import make_polygons, simplify_polygons


class _Tile(NamedTuple):
    padded: IndexArray  # The values with a margin of one pixel; negative on no-data.
    crop: Window

    @classmethod
    def from_window(cls, values: IndexArray, _: Window, crop: Window) -> _Tile:
        if np.ma.is_masked(values):
            values = np.ma.filled(values.astype(np.promote_types(values.dtype, np.int8)), -1)
        return cls(np.asarray(values), crop)

    def label_pieces(self) -> tuple[LabelArray, int]:
        values = self.padded[self.crop]
        is_narrow = np.can_cast(values.dtype, np.int32) and values.max() < 2**30
        ids = values.astype(np.int32) if is_narrow else relabel_sequential(values, values >= 0)[0]
        return intersect_labels(ids, np.zeros_like(ids))

    def find_outer_corners(self) -> MaskArray:
        """Return the points on the tile's edge at which the pixels beyond it change."""
        rows, columns = self.crop
        is_corner = np.zeros(np.add(self.padded[self.crop].shape, 1), bool)
        for corners, values, own, across in (
            (is_corner, self.padded, rows, columns),
            (is_corner.T, self.padded.T, columns, rows),
        ):
            for side, index in ((0, own.start - 1), (-1, own.stop)):
                if 0 <= index < len(values):
                    line = np.maximum(values[index, across], 0) + (values[index, across] >= 0)
                    corners[side, 1:-1] |= line[1:] != line[:-1]
        return is_corner


def _list_pieces(tile: _Tile) -> tuple[IndexArray, list[LabelArray]]:
    """Return the value of each piece, and the pieces along the top, bottom, left and right."""
    pieces, count = tile.label_pieces()
    values = np.empty(count + 1, np.int64)
    values[pieces] = tile.padded[tile.crop]
    return values[:-1], [each.copy() for each in (*pieces[[0, -1]], *pieces.T[[0, -1]])]


def _trace_pieces(tolerance: float, window: Window, tile: _Tile) -> ObjectArray:
    pieces, count = tile.label_pieces()
    polygons = make_polygons(pieces, count, tile.find_outer_corners(), get_origin(window))
    if tolerance and count:
        return simplify_polygons(polygons, RunLengthLabels(pieces, count).adjacency, tolerance)
    return polygons


class TiledPolygons:
    """The polygon of each value of a 2-D integer `raster`, or with `by_component` of each area.

    Attributes
    ----------
    values : ndarray
        The value of each polygon; ascending unless `by_component`.
    geometry_type : str
        GDAL's name for the type of all geometries.
    """

    def __init__(
        self,
        raster: LazyImage,
        tile_size: TileSize,
        *,
        by_component: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._source = Source(cache_strips(raster.array), convert=_Tile.from_window, margin=1)
        self._grid = grid = TileGrid(raster.shape, tile_size, [self._source], n_jobs, verbose)
        tasks = [Task(_list_pieces, window, (self._source,)) for window in grid.windows]
        parts, sides = zip(*grid.run_tasks(tasks, "locating"), strict=True)
        self._offsets, values = np.cumsum([0, *map(len, parts)]), np.concatenate(parts)
        components = self._join_pieces(values, sides)
        keys = components if by_component else values
        _, first, self._owners = np.unique(keys, return_index=True, return_inverse=True)
        self.values = values[first]
        is_connected = len(first) == components.max(initial=-1) + 1
        self.geometry_type = "Polygon" if is_connected else "Unknown"

    def _join_pieces(self, values: IndexArray, sides: Any) -> IndexArray:
        """Return the connected component of each piece."""
        pairs, n_columns = [np.empty((2, 0), np.int64)], self._grid.grid_shape[1]
        for index in range(len(sides)):
            above, left = index - n_columns, index - 1 if index % n_columns else -1
            for other, side in ((above, 0), (left, 2)):
                if other >= 0:
                    ends = np.array([sides[index][side], sides[other][side + 1]])
                    ends = ends[:, (ends >= 0).all(axis=0)] + self._offsets[[index, other], None]
                    pairs.append(np.unique(ends[:, values[ends[0]] == values[ends[1]]], axis=1))
        return find_components(np.hstack(pairs).T, len(values))

    def generate_batches(self, tolerance: float) -> Iterator[tuple[IndexArray, ObjectArray]]:
        """Yield the indices and the geometries, in pixels, of the polygons that each tile ends."""
        union = import_extra("shapely", "geo").coverage_union_all
        tasks = [
            Task(partial(_trace_pieces, tolerance, window), window, (self._source,))
            for window in self._grid.windows
        ]
        totals, pending = np.bincount(self._owners), defaultdict[int, list[Any]](list)
        for index, pieces in enumerate(self._grid.run_tasks(tasks, "tracing", batch_size=4)):
            owners = self._owners[self._offsets[index] : self._offsets[index + 1]]
            is_complete = totals[owners] == 1
            for position in np.flatnonzero(~is_complete):
                pending[owner := owners[position]].append(pieces[position])
                if len(pending[owner]) == totals[owner]:
                    pieces[position], is_complete[position] = union(pending.pop(owner)), True
            order = np.flatnonzero(is_complete)[owners[is_complete].argsort()]
            yield owners[order], pieces[order]
