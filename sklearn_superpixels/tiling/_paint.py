"""Painting of per-segment values and predictions onto a large label map."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._classification.base import get_fill_value
from .._classification.classifier import SuperpixelClassifier, predict_rows
from .._core.estimators import unwrap_frozen
from .._io.axes import ChannelAxis
from .._io.classes import encode_text, is_text
from .._io.files import is_path
from .._io.metadata import ImageMetadata
from .._io.writing import choose_nodata, convert_to_raster_dtype
from .._utils.arrays import ImageArray, IndexArray
from .._utils.dtypes import append_fill_row, paint_labels
from ._inputs import open_labels
from ._output import assemble_tiles, check_out, check_out_dtype, write_geotiff
from ._pipelines import split_model
from ._regions import LabelRestriction
from ._tables import compute_table, open_table_inputs
from ._tiles import Task, TileGrid, TileSize
from ._windows import Source


def _check_labels(n_values: int, labels: IndexArray) -> bool:
    """Check that each label has a value, and return whether there is no-data."""
    if (max_label := labels.max()) >= n_values:
        raise ValueError(f"labels contains {max_label}, but values has only {n_values} rows.")
    return bool(labels.min() < 0)


def _paint_tile(
    table: np.ndarray, restrict: LabelRestriction | None, labels: IndexArray, *image: ImageArray
) -> np.ndarray:
    labels = restrict(labels, *image) if restrict else labels
    _check_labels(len(table) - 1, labels)
    return paint_labels(table, labels)


def _paint_tiles(
    grid: TileGrid,
    sources: tuple[Source, ...],
    values: np.ndarray,
    fill: Any,
    has_no_data: bool,
    out: Any,
    metadata: ImageMetadata,
    restrict: LabelRestriction | None = None,
) -> Any:
    """Assign `values` by label, and `fill` to no-data. Only no-data may widen their dtype."""
    legend = None
    if is_path(out) and is_text(values) and values.ndim == 1:
        values, legend = encode_text(values)
        fill = legend.nodata
    elif is_path(out):
        values = convert_to_raster_dtype(values)
        fill = choose_nodata(values) if fill is None else fill
    table = append_fill_row(values, len(values), fill)
    if is_fill_dropped := not has_no_data and table.dtype != values.dtype:
        table = append_fill_row(values, len(values), None)
    tasks = [
        Task(partial(_paint_tile, table, restrict), window, sources) for window in grid.windows
    ]
    if is_path(out):
        nodata = None if is_fill_dropped or (values == fill).any() else table[-1].flat[0].item()
        nodata = legend.nodata if legend else nodata
        return write_geotiff(grid, tasks, out, table[-1, ...], nodata, metadata, legend)
    if out is not None:
        check_out_dtype(out, table if has_no_data else values)
    return assemble_tiles(grid, tasks, table[-1, ...], out)


def paint_tiled(
    labels: Any,
    values: ArrayLike,
    *,
    tile_size: TileSize,
    fill: Any = None,
    out: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Any:
    """Compute the result of `Segmentation.paint` tile by tile.

    Parameters
    ----------
    labels : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        Consecutive from 0, with -1 for no-data, as `segment_tiled` returns them.
    values : array-like of shape (n_segments, ...)
        The value, or row of values, of each segment.
    tile_size : int or sequence of int
        The side of a tile in pixels, or its length along each spatial axis. Memory grows with
        it; 2048 suits most 2-D images.
    fill : scalar, optional
        The no-data value. By default NaN for floats, -1 for signed integers, else zero; in a
        GeoTIFF, as in `export.write_raster`.
    out : path, NumPy array, memmap or Zarr array, optional
        The destination. A ".tif" path gets the georeferencing of the input, and appears only
        when it is complete. An array's first tile is no-data until all tiles are written.
    n_jobs : int, optional
        The number of threads. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    array of shape ``(*labels.shape, ...)``
        `out` if given; otherwise a Dask array if `labels` is one.

    Raises
    ------
    ValueError
        If a label has no value, or `out` shares storage with an input. `out` is then unchanged.
    """
    (source, shape, metadata, _), values = open_labels(labels), np.atleast_1d(values)
    grid, has_no_data = TileGrid(shape, tile_size, [source], n_jobs, verbose), True
    if out is not None:  # Invalid labels must be refused before the first write.
        check_out(out, (*shape, *values.shape[1:]), len(shape), labels=labels, values=values)
        tasks = [
            Task(partial(_check_labels, len(values)), tile, (source,)) for tile in grid.windows
        ]
        has_no_data = sum(grid.run_tasks(tasks, "checking")) > 0
    return _paint_tiles(grid, (source,), values, fill, has_no_data, out, metadata)


def predict_tiled(
    classifier: Any,
    image: Any,
    labels: Any,
    *,
    tile_size: TileSize,
    out: Any = None,
    channel_axis: ChannelAxis = "auto",
    convert2lab: bool | None = None,
    spacing: Sequence[float] | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Any:
    """Compute the mask that `classifier` predicts for the whole image, tile by tile.

    Parameters
    ----------
    classifier : SuperpixelClassifier or Pipeline
        Fitted, for instance on crops with segments of the same size. A Pipeline ends in it, and
        may start with pixel-feature steps and a segmenter.
    image : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        The image that `labels` was computed from.
    labels : path, DataArray, NumPy array, memmap, Zarr array or Dask array
        Consecutive from 0, with -1 for no-data, as `segment_tiled` returns them.
    tile_size : int or sequence of int
        The side of a tile in pixels, or its length along each spatial axis. Memory grows with
        it; 2048 suits most 2-D images.
    out : path, NumPy array, memmap or Zarr array, optional
        The destination. A ".tif" path gets the georeferencing of the input, and appears only
        when it is complete. An array's first tile is no-data until all tiles are written.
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
    array
        The class of each pixel, with the classifier's `ignore_label` on no-data. It is `out` if
        given; otherwise a Dask array if an input is one.

    Raises
    ------
    ValueError
        If `labels` does not match `image`, or `out` shares storage with either. `out` is then
        unchanged.
    """
    steps = split_model(classifier)
    classifier = steps.get_final_step("classifier", SuperpixelClassifier)
    check_is_fitted(classifier, "estimator_")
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
    grid = inputs.grid
    if out is not None:
        check_out(out, grid.shape, len(grid.shape), image=image, labels=labels)
    features, with_means = unwrap_frozen(classifier.features_), bool(classifier.smoothing)
    table, measured, means, restrict = compute_table(features, steps, inputs, with_means)
    predictions = predict_rows(classifier, table, measured.adjacency, means)
    metadata = (inputs.image if inputs.image.metadata._is_georeferenced else inputs.labels).metadata
    sources = (inputs.labels.source, inputs.image.source)[: 2 if restrict else 1]
    fill, has_no_data = get_fill_value(classifier), measured.has_no_data
    return _paint_tiles(grid, sources, predictions, fill, has_no_data, out, metadata, restrict)
