"""The feature table and the adjacency matrix of a large image."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._core.calibration import check_calibration
from .._core.pixels import select_pixels
from .._core.sources import select_extra_channels
from .._engine import ChannelRole, RunLengthLabels, sample_pixels
from .._feature_extraction.fitting import fit_from_summaries, make_table_builder
from .._feature_extraction.output import format_table
from .._feature_extraction.region import SuperpixelFeatures
from .._feature_extraction.table import ImageKind, ImageSummary, Measurements, TableBuilder
from .._io.axes import ChannelAxis, is_auto
from .._utils.arrays import FloatArray, ImageArray, IndexArray
from .._utils.validation import InvalidParameter
from ._inputs import LargeArray, open_labels, open_large_image
from ._pipelines import ModelSteps, split_model
from ._pixel_features import make_feature_source
from ._regions import LabelRestriction, SegmentMeasurements, measure_segments
from ._statistics import WindowReader, compute_image_statistics, drop_alpha
from ._tiles import Task, TileGrid, TileSize
from ._windows import Source, Window, get_origin


class TableInputs(NamedTuple):
    """An image and its labels, with the options for reading them. None selects the fitted one."""

    image: LargeArray
    labels: LargeArray
    grid: TileGrid
    convert2lab: bool | None
    spacing: Any


def _select_spacing(spacing: Any, labels: Any, segmenter: Any = None) -> Any:
    """Return the first spacing that the argument, a `Segmentation` or the segmenter states."""
    choices = (spacing, getattr(labels, "spacing", None), getattr(segmenter, "spacing", None))
    return next((choice for choice in choices if choice is not None), None)


def adjacency_tiled(
    labels: Any,
    *,
    tile_size: TileSize,
    spacing: Sequence[float] | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> sparse.csr_array:
    """Compute the result of `graph.adjacency` tile by tile.

    Parameters
    ----------
    labels : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        Consecutive from 0, with -1 for no-data, as `segment_tiled` returns them.
    tile_size : int or sequence of int
        The side of a tile in pixels, or its length along each spatial axis. Memory grows with
        it; 2048 suits most 2-D images.
    spacing : sequence of float or "metadata", optional
        The size of a pixel along each spatial axis. A Segmentation supplies its own.
    n_jobs : int, optional
        The number of threads. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_segments, n_segments)
        The size of the border between each pair of segments.
    """
    source, shape, metadata, _ = open_labels(labels)
    grid = TileGrid(shape, tile_size, [source], n_jobs, verbose)
    spacing = metadata.resolve_spacing(_select_spacing(spacing, labels))
    return measure_segments(grid, (source,), spacing).adjacency


def open_table_inputs(
    steps: ModelSteps,
    image: Any,
    labels: Any,
    *,
    tile_size: TileSize,
    channel_axis: ChannelAxis,
    convert2lab: bool | None,
    spacing: Any,
    n_jobs: int | None,
    verbose: bool,
) -> TableInputs:
    """Open `image` and `labels`, taking the options that are not given from `steps`."""
    large_labels = open_labels(labels)
    channel_axis = steps.channel_axis if is_auto(channel_axis) else channel_axis
    large_image = open_large_image(image, channel_axis, large_labels)
    sources = [large_image.source, large_labels.source]
    return TableInputs(
        large_image,
        large_labels,
        TileGrid(large_labels.shape, tile_size, sources, n_jobs, verbose),
        convert2lab,
        large_image.metadata.resolve_spacing(_select_spacing(spacing, labels, steps.segmenter)),
    )


class TiledTable(NamedTuple):
    """A feature table, and what was measured for it."""

    table: Any
    measured: SegmentMeasurements
    means: FloatArray | None  # The band means of each segment, if they were requested.
    restrict: LabelRestriction | None  # Given if the labels cover no-data pixels of the image.


class _LabeledNoDataError(Exception):
    """The labels cover no-data pixels of the image."""


def _find_valid_pixels(reader: WindowReader, values: ImageArray) -> Any:
    pixels = reader.read_pixels(values)
    return (
        np.ones(pixels.shape, bool) if pixels.valid is None else pixels.valid.reshape(pixels.shape)
    )


def _list_labels_with_data(reader: WindowReader, labels: IndexArray, values: ImageArray) -> Any:
    return np.unique(labels[_find_valid_pixels(reader, values)])


def _restrict_labels(
    reader: WindowReader, labels_with_data: IndexArray, labels: IndexArray, values: ImageArray
) -> IndexArray:
    is_kept = _find_valid_pixels(reader, values) | ~np.isin(labels, labels_with_data)
    return np.where(is_kept, labels.astype(np.int32), -1)


def _make_restriction(
    reader: WindowReader, grid: TileGrid, sources: tuple[Source, ...]
) -> LabelRestriction:
    """Return what `Segmentation.from_labels` does: no-data leaves the segments that have data."""
    tasks = [Task(partial(_list_labels_with_data, reader), tile, sources) for tile in grid.windows]
    return partial(_restrict_labels, reader, np.concatenate([*grid.run_tasks(tasks, "checking")]))


def measure_window(
    builder: TableBuilder,
    reader: WindowReader,
    image_shape: tuple[int, ...],
    roles: Mapping[str, ChannelRole],
    is_restricted: bool,
    window: Window,
    regions: RunLengthLabels,
    labels: IndexArray,
    values: ImageArray,
    features: Sequence[FloatArray] = (),
) -> Measurements:
    pixels = reader.read_pixels(values)
    is_labeled = (labels >= 0).reshape(pixels.values.shape[:3])
    if not is_restricted and pixels.valid is not None and (is_labeled & ~pixels.valid).any():
        raise _LabeledNoDataError
    extra_channels = select_extra_channels(dict(zip(roles, features, strict=True)), roles)
    return builder.measure_regions(
        select_pixels(pixels, is_labeled), extra_channels, regions, get_origin(window), image_shape
    )


class TablePlan(NamedTuple):
    """What all windows of a table share."""

    features: SuperpixelFeatures  # Fitted.
    builder: TableBuilder
    reader: WindowReader
    sources: tuple[Source, ...]  # The labels, the image and any pixel features.
    roles: dict[str, ChannelRole]
    spacing: Any


def plan_table(
    features: Any, steps: ModelSteps, inputs: TableInputs, with_means: bool
) -> TablePlan:
    if not isinstance(features, SuperpixelFeatures):
        raise InvalidParameter(f"Tiles need features from SuperpixelFeatures; got {features!r}.")
    image, labels, grid, convert2lab, spacing = inputs
    sources = [labels.source, image.source]
    roles: dict[str, ChannelRole] = {}
    statistics = compute_image_statistics(
        grid, image.source, WindowReader(image.source.channel_axis)
    )
    if steps.pixel_steps:
        source, roles, _ = make_feature_source(steps.pixel_steps, image, statistics, grid)
        sources.append(source)
    is_fitted = hasattr(features, "feature_names_")
    if convert2lab is None and is_fitted:
        convert2lab = ImageKind(*features.image_kind_).convert2lab
    elif convert2lab is None:
        convert2lab = image.metadata.resolve_convert2lab(steps.convert2lab)
    if spacing is None:
        spacing = image.metadata.resolve_spacing(getattr(features, "spacing_", None))
    statistics = drop_alpha(statistics, grid, image.source) if convert2lab else statistics
    is_color = convert2lab and statistics.n_channels in (1, 3)
    extra_names = tuple(select_extra_channels(roles, roles))
    kind = ImageKind(len(grid.shape), statistics.n_channels, is_color, extra_names)
    if not is_fitted:
        features, dtype = clone(features), statistics.samples.dtype.name
        value_range = None if dtype == "uint8" else statistics.compute_value_range(is_color)
        samples = sample_pixels(statistics.sample)
        fit_from_summaries(features, [ImageSummary(kind, dtype, value_range, samples)], [])

    check_calibration(features.calibration_, image.metadata, spacing)
    builder = make_table_builder(features, kind, statistics.sample, with_means)
    return TablePlan(features, builder, statistics.reader, tuple(sources), roles, spacing)


def compute_table(
    features: Any, steps: ModelSteps, inputs: TableInputs, with_means: bool = False
) -> TiledTable:
    """Return the table of `features` after the pixel steps."""
    features, builder, reader, sources, roles, spacing = plan_table(
        features, steps, inputs, with_means
    )
    measure = partial(measure_window, builder, reader, inputs.grid.shape, roles)
    measure_all, restrict = partial(measure_segments, inputs.grid, sources, spacing), None
    try:
        result = measure_all(builder.margin, partial(measure, False))
    except _LabeledNoDataError:  # The segmenters' own labels never need this further pass.
        restrict = _make_restriction(reader, inputs.grid, sources[:2])
        result = measure_all(builder.margin, partial(measure, True), restrict)
    table = (
        builder.assemble_table(result.measurements, result.adjacency)
        if result.measurements
        else np.empty((0, len(features.feature_names_)))
    )
    means = builder.get_means(result.measurements or {})
    return TiledTable(format_table(features, table, [len(table)]), result, means, restrict)


def features_tiled(
    features: Any,
    image: Any,
    labels: Any,
    *,
    tile_size: TileSize,
    channel_axis: ChannelAxis = "auto",
    convert2lab: bool | None = None,
    spacing: Sequence[float] | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Any:
    """Compute the table of `features` for the whole image, tile by tile.

    Parameters
    ----------
    features : SuperpixelFeatures or Pipeline
        If it is not fitted, a clone is fitted on `image`. A Pipeline ends in it, and may start with
        pixel-feature steps and a segmenter.
    image : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        The image that `labels` was computed from.
    labels : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        Consecutive from 0, with -1 for no-data, as `segment_tiled` returns them.
    tile_size : int or sequence of int
        The side of a tile in pixels, or its length along each spatial axis. Memory grows with
        it; 2048 suits most 2-D images.
    channel_axis : "auto", int, str or None, default="auto"
        The axis or dimension of the channels. "auto" selects that of a Pipeline's first step, or
        else the axis that `labels` lacks.
    convert2lab : bool, optional
        Whether three channels are sRGB. By default as in `fit`, or else as in the segmenter.
    spacing : sequence of float or "metadata", optional
        The size of a pixel along each spatial axis. By default that of `labels` if it is a
        Segmentation, of a Pipeline's segmenter, or else of the images in `fit`.
    n_jobs : int, optional
        The number of threads. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    ndarray or DataFrame of shape (n_segments, n_features)
        The table, in memory. Row i describes label i.
    """
    steps = split_model(features)
    inputs = open_table_inputs(
        steps,
        image,
        labels,
        tile_size=tile_size,
        channel_axis=channel_axis,
        convert2lab=convert2lab,
        spacing=spacing,
        n_jobs=n_jobs,
        verbose=verbose,
    )
    return compute_table(steps.get_final_step("features", SuperpixelFeatures), steps, inputs).table
