"""Plots of segmentations. Each function draws on matplotlib axes and returns them."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ._core.rendering import render_image, select_slice
from ._core.segmentation import Segmentation, as_segmentation, make_region_map
from ._engine import NamedChannels, compute_structure_map
from ._segmentation import get_settings, read_input, resolve_settings
from ._segmentation.dslic_segmenter import DSLICSegmenter
from ._utils.arrays import FloatArray, ImageArray, LabelArray
from ._utils.dtypes import append_fill_row, paint_labels
from ._utils.validation import import_extra

__all__ = [
    "plot_graph",
    "plot_mean_colors",
    "plot_outlines",
    "plot_structure",
    "plot_values",
    "plot_weights",
]


def _ensure_axes(ax: Any) -> Any:
    return import_extra("matplotlib.pyplot", "plot").subplots()[1] if ax is None else ax


def _show_image(canvas: ArrayLike, ax: Any, **options: Any) -> Any:
    ax = _ensure_axes(ax)
    ax.imshow(canvas, **options)
    ax.set_axis_off()
    return ax


def _draw_lines(ax: Any, lines: FloatArray, **style: Any) -> None:
    """Draw lines of shape (count, 2 endpoints, x and y) as one NaN-separated polyline."""
    points = np.pad(lines, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    ax.plot(*points.reshape(-1, 2).T, scalex=False, scaley=False, **style)


def _compute_slice_means(labels: LabelArray, channels: ImageArray, count: int) -> FloatArray:
    """Average each of `channels` over each label. A label that is not in the slice gets 0."""
    bins = labels.ravel() + 1
    sums = [np.bincount(bins, channel.ravel(), count + 1)[1:] for channel in channels]
    return np.transpose(sums / np.maximum(np.bincount(bins, minlength=count + 1)[1:], 1))


def plot_outlines(seg: Any, *, color: Any = "yellow", ax: Any = None, z: int | None = None) -> Any:
    """Draw the borders between segments over the image.

    Parameters
    ----------
    seg : Segmentation, or a pair (image, labels)
        The superpixels to draw.
    color : matplotlib color, default="yellow"
        The line color.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.
    z : int, optional
        The slice of a volume to show; by default the middle one.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    seg = as_segmentation(seg)
    labels = select_slice(seg.labels, seg.ndim, z)
    ax = _show_image(render_image(seg, z), ax)
    lines = []
    for oriented, axis_order in ((labels, (1, 0)), (labels.T, (0, 1))):
        # Each straight run of border between two rows is one line.
        steps = np.diff(oriented[1:] != oriented[:-1], axis=1, prepend=False, append=False)
        endpoints = np.argwhere(steps) + np.array([0.5, -0.5])
        lines.append(endpoints[:, axis_order].reshape(-1, 2, 2))
    _draw_lines(ax, np.concatenate(lines), color=color, linewidth=0.5)
    return ax


def plot_mean_colors(seg: Any, *, ax: Any = None, z: int | None = None) -> Any:
    """Fill each segment with its mean color.

    Parameters
    ----------
    seg : Segmentation, or a pair (image, labels)
        The superpixels to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.
    z : int, optional
        The slice of a volume to show; by default the middle one.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    seg = as_segmentation(seg)
    if seg.image is None:
        raise ValueError("Mean colors need the image: pass a pair (image, labels).")
    channels = np.moveaxis(render_image(seg, z), 2, 0)
    labels = select_slice(seg.labels, seg.ndim, z)
    means = _compute_slice_means(labels, channels, seg.n_segments)
    return _show_image(paint_labels(append_fill_row(means / 255, seg.n_segments, 0), labels), ax)


def plot_values(
    seg: Any,
    values: ArrayLike,
    *,
    cmap: Any = "viridis",
    label: str | None = None,
    ax: Any = None,
    z: int | None = None,
) -> Any:
    """Fill each segment with a color for its value, such as a feature or a probability.

    Parameters
    ----------
    seg : Segmentation, or a pair (image, labels)
        The superpixels to draw.
    values : array-like of shape (n_segments,)
        One number for each segment.
    cmap : matplotlib color map, default="viridis"
        The mapping from values to colors.
    label : str, optional
        The title of the color bar.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.
    z : int, optional
        The slice of a volume to show; by default the middle one.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    seg, values = as_segmentation(seg), np.asarray(values, dtype=float)
    if values.ndim != 1:
        raise ValueError(f"values must hold one number for each segment; got {values.shape}.")
    canvas = paint_labels(
        append_fill_row(values, seg.n_segments, None), select_slice(seg.labels, seg.ndim, z)
    )
    return _add_color_bar(_show_image(canvas, ax, cmap=cmap, interpolation="nearest"), label)


def _add_color_bar(ax: Any, label: str | None) -> Any:
    bar = ax.figure.colorbar(ax.images[-1], cax=ax.inset_axes((1.02, 0, 0.03, 1)))
    bar.set_label(label, parse_math=False)
    return ax


def plot_graph(seg: Any, *, color: Any = "yellow", ax: Any = None, z: int | None = None) -> Any:
    """Draw a node at each segment's center, and an edge between neighbors, over the image.

    Parameters
    ----------
    seg : Segmentation, or a pair (image, labels)
        The superpixels to draw.
    color : matplotlib color, default="yellow"
        The line color.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.
    z : int, optional
        The slice of a volume to show; by default the middle one.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    seg = as_segmentation(seg)
    ax = _show_image(render_image(seg, z), ax)
    section = Segmentation.from_labels(select_slice(seg.labels, seg.ndim, z))
    nodes = section.centers[:, ::-1]
    _draw_lines(ax, nodes[make_region_map(section).edges.pairs], color=color, linewidth=0.5)
    ax.plot(*nodes.T, ".", color=color, markersize=4, scalex=False, scaley=False)
    return ax


def plot_weights(source: Any, *, ax: Any = None) -> Any:
    """Draw CAS's weight for each feature as a bar.

    Parameters
    ----------
    source : Segmentation, or a fitted CASSegmenter
        For a segmenter, dots show the weights of each training image.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if isinstance(source, Segmentation):
        names, weights, image_weights = source.weight_names, source.weights, np.empty((0, 0))
    else:
        check_is_fitted(source, "weights_")
        names, weights, image_weights = source.weight_names_, source.weights_, source.image_weights_
    ax, positions = _ensure_axes(ax), np.arange(len(names))
    ax.bar(positions, weights)
    ax.plot(np.tile(positions, len(image_weights)), image_weights.ravel(), "k.", alpha=0.4)
    ticks = positions[:: -max(1, len(names) // 10)][::-1]
    rotation = 45 if len(names) > 6 else 0
    ax.set_xticks(ticks, [names[i] for i in ticks], parse_math=False, rotation=rotation)
    ax.set_ylabel("weight")
    return ax


def plot_structure(
    image: Any, segmenter: Any = None, *, ax: Any = None, z: int | None = None
) -> Any:
    """Draw dSLIC's structure map: where it is high, search radii are smaller, seeds denser.

    Parameters
    ----------
    image : array, Pillow image, path or FeatureImage
        The image to analyze.
    segmenter : DSLICSegmenter, optional
        Supplies the parameters; it need not be fitted.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.
    z : int, optional
        The slice of a volume to show; by default the middle one.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if not isinstance(segmenter, DSLICSegmenter | None):
        raise TypeError(f"Only a DSLICSegmenter has a structure map; got {segmenter!r}.")
    settings = get_settings(segmenter or DSLICSegmenter())
    source = read_input(settings, image)
    pixels = source.pixels if isinstance(source, NamedChannels) else source
    n_valid = math.prod(pixels.shape) if pixels.valid is None else int(pixels.valid.sum())
    settings = resolve_settings(settings, pixels.metadata, pixels.shape, n_valid)
    values = compute_structure_map(settings, source)
    values = select_slice(values / np.nanmax(values, initial=1e-30), values.ndim, z)
    return _add_color_bar(_show_image(values, ax, cmap="magma", vmin=0, vmax=1), "structure")
