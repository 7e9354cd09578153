"""Objects of a large image: merging and dissolving on the region graph of the whole scene."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.pixels import select_pixels
from .._core.regions import group_equal_neighbors
from .._engine import (
    MeanGraph,
    MergeContext,
    RunLengthLabels,
    SegmentationSettings,
    compute_label_mapping,
    make_channel_roles,
)
from .._feature_extraction.table import Measurements
from .._io.metadata import NO_METADATA
from .._merging.merger import RegionMerger
from .._merging.objects import MARGIN, ObjectGraph, measure_colors
from .._merging.thresholds import score_homogeneity, select_threshold
from .._segmentation.sizes import compute_bounds
from .._utils.arrays import ImageArray, IndexArray, LabelArray
from .._utils.validation import InvalidParameter
from ._inputs import open_labels
from ._output import UNFINISHED_LABEL, assemble_tiles, write_geotiff
from ._paint import paint_tiled
from ._pipelines import ModelSteps
from ._regions import EDGE_MEASUREMENT, measure_segments
from ._statistics import WindowReader
from ._tiles import Task, TileGrid, TileSize
from ._windows import Source, Window


def check_tiled_mergers(steps: ModelSteps) -> None:
    for step in (steps.merger, *steps.later_steps):
        if isinstance(step, RegionMerger):
            step._check_parameters()
            if step is not steps.merger or step.regressor is not None or step.features is not None:
                raise InvalidParameter(
                    "On tiles, one RegionMerger may follow the segmenter, with distance_threshold "
                    f"and neither regressor nor features; got {step!r}."
                )


@contextmanager
def store_labels(grid: TileGrid, tasks: Sequence[Task], is_large: bool) -> Iterator[Source]:
    """Hold the segments of `tasks` for further passes; in a temporary file if `is_large`."""
    mark = np.array(UNFINISHED_LABEL, np.int32)
    if grid.uses_dask or not is_large:
        yield Source(assemble_tiles(grid, tasks, mark, None))
        return
    with TemporaryDirectory() as directory:
        path = Path(directory, "segments")
        if len(grid.shape) == 2 and find_spec("rasterio"):  # It is compressed, and not mapped.
            yield open_labels(write_geotiff(grid, tasks, path, mark, -1, NO_METADATA)).source
        else:
            yield Source(
                assemble_tiles(grid, tasks, mark, np.memmap(path, np.int32, "w+", 0, grid.shape))
            )


def _measure_window(
    settings: SegmentationSettings,
    reader: WindowReader,
    _: Window,
    regions: RunLengthLabels,
    labels: IndexArray,
    values: ImageArray,
) -> Measurements:
    pixels = reader.read_pixels(values)
    pixels = select_pixels(pixels, (labels >= 0).reshape(pixels.values.shape[:3]))
    context = MergeContext(settings, reader.make_input(pixels), regions, sharp_only=True)
    graph = measure_colors(context)
    return {
        ("colors", "areas"): graph.areas,
        ("colors", "means"): graph.means,
        (EDGE_MEASUREMENT, "sums"): graph.border_sums,
    }


def _find_objects(
    merger: RegionMerger,
    settings: SegmentationSettings,
    reader: WindowReader,
    grid: TileGrid,
    sources: tuple[Source, Source],
) -> LabelArray:
    """Return the object of each segment. `sources` are the labels and the engine's input."""
    settings = settings._replace(sigma=0.0, weights=None, feature_ranges=None, smooths_noise=False)
    measure = partial(_measure_window, settings, reader)
    measured = measure_segments(grid, sources, settings.spacing, MARGIN, measure)
    if not (values := measured.measurements):
        return np.empty(0, np.int32)
    areas, border_sums = values["colors", "areas"], values[EDGE_MEASUREMENT, "sums"]
    graph = MeanGraph(areas, values["colors", "means"], measured.pairs, border_sums)
    min_area = compute_bounds(merger.min_size, None, settings.spacing).min_area
    n_channels = graph.means.shape[1] - 1  # The last is the texture.
    roles = reader.feature_roles[:n_channels] or make_channel_roles(
        n_channels, settings.convert2lab
    )
    objects = ObjectGraph.from_colors(graph, roles, len(grid.shape), min_area)
    if (threshold := merger._get_threshold()) is None:
        threshold = select_threshold([score_homogeneity(objects)])
    merges, heights = objects.merge(threshold)
    return np.asarray(compute_label_mapping(merges[heights <= threshold], len(areas))[0])


def make_object_tasks(
    merger: RegionMerger,
    settings: SegmentationSettings,
    reader: WindowReader,
    grid: TileGrid,
    sources: tuple[Source, Source],
) -> list[Task]:
    """Merge the segments of the whole scene, and return the task that labels each tile."""
    lookup = np.append(_find_objects(merger, settings, reader, grid, sources), np.int32(-1))
    return [Task(lookup.take, window, sources[:1]) for window in grid.windows]


def dissolve_tiled(
    labels: Any,
    values: ArrayLike,
    *,
    tile_size: TileSize,
    out: Any = None,
    return_values: bool = False,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Any:
    """Compute the labels of `Segmentation.dissolve` tile by tile. An object may span any tiles.

    Parameters
    ----------
    labels : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        Consecutive from 0, with -1 for no-data, as `segment_tiled` returns them.
    values : array-like of shape (n_segments, ...)
        The value, such as a class, of each segment.
    tile_size : int or sequence of int
        The side of a tile in pixels, or its length along each spatial axis.
    out : path, NumPy array, memmap or Zarr array, optional
        The destination, as for `paint_tiled`.
    return_values : bool, default=False
        Whether to return the value of each object too.
    n_jobs : int, optional
        The number of threads. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    objects : array of int32, or path
        Consecutive from 0; -1 on no-data. It is `out` if given.
    values : ndarray of shape (n_objects, ...)
        Only with `return_values`.
    """
    source, shape, *_ = open_labels(labels)
    measured = measure_segments(
        TileGrid(shape, tile_size, [source], n_jobs, verbose), (source,), None
    )
    groups, object_values = group_equal_neighbors(
        measured.pairs, measured.adjacency.shape[0], values
    )
    objects = paint_tiled(
        labels, groups, tile_size=tile_size, fill=-1, out=out, n_jobs=n_jobs, verbose=verbose
    )
    return (objects, object_values) if return_values else objects
