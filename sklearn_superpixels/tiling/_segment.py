"""Segmentation of a large image."""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._core.calibration import check_calibration
from .._engine import (
    SegmentationSettings,
    compute_segment_sides,
    fix_metric,
    make_low_discrepancy_indices,
)
from .._io.files import is_path
from .._io.metadata import NO_METADATA
from .._merging.context import adapt_to_objects
from .._segmentation import get_settings, resolve_settings
from .._utils.arrays import CountArray, ImageArray, IndexArray
from .._utils.validation import InvalidParameter
from ._allocation import plan_tiles, segment_tile
from ._inputs import LargeArray, open_large_image
from ._objects import check_tiled_mergers, make_object_tasks, store_labels
from ._output import UNFINISHED_LABEL, assemble_tiles, check_out, mark_on_failure, write_geotiff
from ._pipelines import ModelSteps, split_model
from ._pixel_features import make_feature_source
from ._seams import WindowSegmenter, segment_seams
from ._statistics import ImageStatistics, WindowReader, compute_image_statistics, drop_alpha
from ._tiles import Task, TileGrid, TileSize
from ._windows import Source, Window, get_origin, get_shape, make_window

MAX_SEGMENTS = 2**30
MIN_TILE_SIDE = 6  # In segment sides. The seams would cover all of a smaller tile.
N_PROBES = 16  # Windows on which the weights and feature ranges are estimated.
PROBE_FRACTION = 0.04  # Of the image, for all probes together, as far as the next limits allow.
PROBE_SEGMENT_LIMITS = (24, 256)


def _locate_probes(
    reader: WindowReader,
    tile: Window,
    ranks: IndexArray,
    probe_shape: IndexArray,
    *values: ImageArray,
) -> list[Window]:
    """Return a window around the valid pixel of each of `ranks`, or else the whole `tile`.

    Without `values`, every pixel is valid.
    """
    shape, origin = get_shape(tile), get_origin(tile)
    if len(ranks) * probe_shape.prod() >= math.prod(shape):
        return [tile]
    valid = reader.read_pixels(*values).valid if values else None
    indices = ranks if valid is None else np.flatnonzero(valid)[ranks]
    centers = np.transpose(np.unravel_index(indices, shape))
    starts = np.maximum(np.minimum(centers - probe_shape // 2, shape - probe_shape), 0)
    stops = np.minimum(starts + probe_shape, shape)
    return list(map(make_window, starts + origin, stops + origin, strict=True))


def _estimate_metric(
    segmenter: WindowSegmenter,
    grid: TileGrid,
    source: Source,
    valid_counts: CountArray,
    segment_sides: Sequence[float],
) -> WindowSegmenter:
    """Fix the weights and feature ranges, from windows that are spread over the valid pixels."""
    n_valid, stops = int(valid_counts.sum()), valid_counts.cumsum()
    sides = np.array(segment_sides)
    n_segments = PROBE_FRACTION * segmenter.settings.n_segments / N_PROBES
    n_long_axes = max(1, int(np.count_nonzero(grid.shape > 2 * sides)))
    probe_side = np.clip(n_segments, *PROBE_SEGMENT_LIMITS) ** (1 / n_long_axes)
    probe_shape = np.ceil(probe_side * sides).astype(int)
    ranks = make_low_discrepancy_indices(n_valid, N_PROBES)
    tile_indices = np.searchsorted(stops, ranks, side="right")
    ranks = ranks - (stops - valid_counts)[tile_indices]
    tasks = []
    for index in np.unique(tile_indices):
        tile, tile_ranks = grid.windows[index], ranks[tile_indices == index]
        function = partial(_locate_probes, segmenter.reader, tile, tile_ranks, probe_shape)
        has_no_data = valid_counts[index] < math.prod(get_shape(tile))
        tasks.append(Task(function, tile, (source,) if has_no_data else ()))
    windows = itertools.chain.from_iterable(grid.run_tasks(tasks, "locating"))
    tasks = [Task(partial(segmenter.measure_window, each), each, (source,)) for each in windows]
    results = list(grid.run_tasks(tasks, "probing"))
    settings = fix_metric(segmenter.settings, results, grid.shape, n_valid)
    return replace(segmenter, settings=settings)


def _check_tile_size(grid: TileGrid, n_segments: int, segment_sides: Sequence[float]) -> None:
    for size, side, n_tiles in zip(grid.tile_shape, segment_sides, grid.grid_shape, strict=True):
        if n_tiles > 1 and size < MIN_TILE_SIDE * side:
            raise InvalidParameter(
                f"tile_size={size} is too small for n_segments={n_segments}, whose segments are "
                f"about {side:.0f} pixels wide. Use a tile_size of "
                f"{math.ceil(MIN_TILE_SIDE * side)} or more, or more segments."
            )


def _prepare_input(
    steps: ModelSteps, settings: SegmentationSettings, image: LargeArray, grid: TileGrid
) -> tuple[SegmentationSettings, Source, ImageStatistics]:
    """Return the source of the engine's input, its statistics, and settings with its range."""
    statistics = compute_image_statistics(
        grid, image.source, WindowReader(image.source.channel_axis)
    )
    if steps.pixel_steps:
        features = make_feature_source(steps.pixel_steps, image, statistics, grid)
        statistics = compute_image_statistics(grid, features.source, WindowReader(channel_axis=0))
        pairs = statistics.compute_value_range(joint=False).tolist()
        ranges = {
            name: tuple(pair) if name in features.unscaled_names else None
            for name, pair in zip(features.roles, pairs, strict=False)
        }
        reader = replace(
            statistics.reader, feature_ranges=ranges, feature_roles=(*features.roles.values(),)
        )
        return settings, features.source, replace(statistics, reader=reader)
    statistics = drop_alpha(statistics, grid, image.source) if settings.convert2lab else statistics
    if settings.value_range is None:
        is_rgb = settings.convert2lab and statistics.n_channels == 3
        settings = settings._replace(value_range=statistics.compute_value_range(joint=is_rgb))
    return settings, image.source, statistics


def _make_tasks(
    settings: SegmentationSettings, source: Source, statistics: ImageStatistics, grid: TileGrid
) -> list[Task]:
    """Run every pass but the last, and return the task that labels each tile."""
    valid_counts, n_valid = statistics.valid_counts, int(statistics.valid_counts.sum())
    if n_valid == 0:
        return [
            Task(partial(np.full, get_shape(tile), -1, np.int32), tile) for tile in grid.windows
        ]
    settings = resolve_settings(settings, NO_METADATA, grid.shape, n_valid)
    n_requested, sides = settings.n_segments, compute_segment_sides(settings, grid.shape, n_valid)
    if min(n_requested, n_valid) > MAX_SEGMENTS:
        raise InvalidParameter(f"n_segments={n_requested} exceeds the limit of {MAX_SEGMENTS:,}.")
    _check_tile_size(grid, n_requested, sides)
    segmenter = WindowSegmenter(settings, statistics.reader, max(n_valid / n_requested, 1))
    segmenter = _estimate_metric(segmenter, grid, source, valid_counts, sides)
    seams = segment_seams(segmenter, grid, source, valid_counts, sides)
    plans = plan_tiles(segmenter, grid, source, valid_counts, seams)
    return [
        Task(
            partial(segment_tile, segmenter, plan),
            plan.window,
            (source,) if plan.label_range else (),
        )
        for plan in plans
    ]


def segment_tiled(
    segmenter: Any, image: Any, *, tile_size: TileSize, out: Any = None, verbose: bool = False
) -> Any:
    """Segment an image of any size. Segments cross tile boundaries, which leave no seams.

    All tiles share one seed spacing, value range and set of weights. The labels depend on
    `tile_size`, but on neither the order of tiles nor the number of workers.

    Parameters
    ----------
    segmenter : CASSegmenter, DSLICSegmenter or Pipeline
        It need not be fitted; fitted "shared" weights are used. Its `n_segments` applies to the
        whole image, and its `n_jobs` is the number of threads. A Pipeline may have pixel-feature
        steps before the segmenter, and after it a `RegionMerger` with `distance_threshold` alone,
        which merges across all tiles. A table or classifier after those is ignored.
    image : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        It is read by windows, and never written to.
    tile_size : int or sequence of int
        The side of a tile in pixels, or its length along each spatial axis: at least six segment
        sides. Memory grows with it; 2048 suits most 2-D images.
    out : path, NumPy array, memmap or Zarr array, optional
        The destination. A ".tif" path gets the georeferencing of `image`, and appears only when
        it is complete. An array must hold int32; its first tile is -2 until all tiles are written.
    verbose : bool, default=False
        Whether to show progress bars. The segmenter's `verbose` shows them too.

    Returns
    -------
    array of int32, or path
        Connected segments, consecutive from 0; -1 on no-data. It is `out` if given; otherwise a
        Dask array if `image` is one, whose seams are computed at once and its tiles on demand.

    Raises
    ------
    ValueError
        If `tile_size` is too small for the segments, or `out` shares storage with `image`. `out`
        is then unchanged.

    See Also
    --------
    features_tiled, predict_tiled : Describe and classify the segments.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from sklearn_superpixels import CASSegmenter
    >>> from sklearn_superpixels.tiling import segment_tiled
    >>> labels = segment_tiled(CASSegmenter(2000), load_sample_image("china.jpg"), tile_size=200)
    >>> int(labels.max()) + 1
    2000
    """
    steps = split_model(segmenter)
    if steps.segmenter is None or getattr(steps.segmenter, "init", None) is not None:
        raise InvalidParameter(
            "segmenter must be a CASSegmenter or DSLICSegmenter without init, or a Pipeline with "
            f"only pixel-feature steps before one; got {segmenter!r}."
        )
    check_tiled_mergers(steps)
    settings, large_image = (
        get_settings(steps.segmenter),
        open_large_image(image, steps.channel_axis),
    )
    metadata, verbose = large_image.metadata, verbose or steps.segmenter.verbose
    check_calibration(getattr(steps.segmenter, "calibration_", {}), metadata)
    # The count from `segment_size` is resolved again when the valid pixels are known.
    settings = resolve_settings(settings, metadata, large_image.shape, math.prod(large_image.shape))
    grid = TileGrid(
        large_image.shape, tile_size, [large_image.source], steps.segmenter.n_jobs, verbose
    )
    mark = np.array(UNFINISHED_LABEL, np.int32)
    if out is not None:
        check_out(out, grid.shape, len(grid.shape), image=image)
    if hasattr(out, "dtype") and not np.can_cast(np.int32, out.dtype):
        raise InvalidParameter(f"out must hold int32; it has dtype {out.dtype}.")
    with ExitStack() as stack:
        with mark_on_failure(grid, out, mark):
            resolved, source, statistics = _prepare_input(steps, settings, large_image, grid)
            tasks = _make_tasks(resolved, source, statistics, grid)
            if steps.merger is not None:
                # The merger reads uint8 as 0 to 255, as it does in memory.
                value_range = adapt_to_objects(settings, statistics.samples.dtype).value_range
                if value_range is not None:
                    resolved = resolved._replace(value_range=value_range)
                labels = stack.enter_context(store_labels(grid, tasks, is_large=out is not None))
                tasks = make_object_tasks(
                    steps.merger, resolved, statistics.reader, grid, (labels, source)
                )
        if is_path(out):
            return write_geotiff(grid, tasks, out, mark, -1, metadata)
        return assemble_tiles(grid, tasks, mark, out)
