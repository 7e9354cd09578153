"""A scene and its labels as a batch of disjoint windows."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.image_view import make_array_view
from .._core.pixels import as_pixels, has_opaque_alpha
from .._core.targets import find_labeled_pixels
from .._io.annotation_files import is_annotation_source
from .._io.axes import ChannelAxis
from .._io.masks import open_label_map
from .._io.metadata import LazyImage
from .._io.pyramids import resample_metadata
from .._utils.arrays import ClassArray, ImageArray
from .._utils.validation import InvalidParameter, check_int
from ..tiling._inputs import LargeArray, open_large_image
from ..tiling._strips import cache_strips
from ..tiling._windows import Source, Window, get_origin, get_shape, shift_window
from ._annotations import PixelAnnotations

BLOCK_PIXELS = 1 << 22  # Windows of a mask are read together up to this size.


def _compute_edges(length: int, size: int) -> list[int]:
    """Return the edges of the windows along one axis. The last two share a narrow remainder."""
    edges = [*range(0, length, size), length]
    if len(edges) > 2 and 4 * (length - edges[-2]) < size:
        edges[-2] = (edges[-3] + length + 1) // 2
    return edges


class WindowLabels:
    """The masks of the windows of a scene, from a raster or from vector annotations."""

    def __init__(
        self,
        labels: Any,
        scene: LargeArray,
        window_size: Any,
        column: str | None,
        ignore_label: Any,
    ) -> None:
        sizes = list(window_size) if np.iterable(window_size) else [window_size] * len(scene.shape)
        if len(sizes) != len(scene.shape):
            raise InvalidParameter(
                f"window_size must be one integer or {len(scene.shape)}; got {window_size!r}."
            )
        sizes = [check_int(size, "window_size", 1) for size in sizes]
        self._edges = list(map(_compute_edges, scene.shape, sizes, strict=True))
        self._ignore_label, self._sizes = ignore_label, sizes
        header = LazyImage.from_header(scene.shape, scene.metadata)
        self.annotations = None
        if is_annotation_source(labels):
            self.annotations = PixelAnnotations(labels, header, column, 0.0, ignore_label)
        elif (mask := open_label_map(labels, header)).shape != scene.shape:
            raise ValueError(f"labels has shape {mask.shape}, but image has shape {scene.shape}.")
        else:
            self._source = Source(cache_strips(mask.array))

    def _get_window(self, cell: Sequence[int]) -> Window:
        return tuple(slice(e[i], e[i + 1]) for e, i in zip(self._edges, cell, strict=True))

    def _generate_burned(self, annotations: PixelAnnotations) -> Iterator[tuple[Window, Any]]:
        boxes = annotations.list_boxes()
        for axis, edges in enumerate(self._edges):
            boxes[..., axis] = np.searchsorted(edges, boxes[..., axis], "right") - 1
        spans = (
            map(range, first, last + 1, strict=True) for first, last in np.unique(boxes, axis=0)
        )
        for cell in sorted({*itertools.product(*each) for each in spans}):
            if (burned := annotations.burn_indices(window := self._get_window(cell))).any():
                yield window, annotations.decode_indices(burned)

    def _generate_slices(self) -> Iterator[tuple[Window, ClassArray]]:
        cells = np.ndindex(*(len(edges) - 1 for edges in self._edges))
        count = max(BLOCK_PIXELS // int(np.prod(self._sizes)), 1)
        for _, group in itertools.groupby(cells, lambda cell: (*cell[:-1], cell[-1] // count)):
            windows = list(map(self._get_window, group))
            block = (*windows[0][:-1], slice(windows[0][-1].start, windows[-1][-1].stop))
            values = self._source.read_window(block)
            is_labeled = find_labeled_pixels(values, self._ignore_label)
            for window in windows if is_labeled.any() else ():
                if is_labeled[within := shift_window(window, block)].any():
                    yield window, values[within].copy()

    def generate_masks(self) -> Iterator[tuple[Window, ClassArray]]:
        """Yield each window that has a labeled pixel, with its mask, in raster order."""
        if self.annotations is None:
            return self._generate_slices()
        return self._generate_burned(self.annotations)


def read_windows(
    scene: LargeArray,
    labels: WindowLabels,
    ignore_label: Any,
    is_selected: Callable[[Window], bool] | None = None,
) -> tuple[list[Window], list[Any], list[ClassArray]]:
    """Return the bounds, the image and the mask of each window with labels on data."""
    axis, has_alpha = scene.source.channel_axis, True
    found: list[tuple[Window, ImageArray, ClassArray]] = []
    for window, mask in labels.generate_masks():
        if is_selected is None or is_selected(window):
            values = scene.source.read_window(window)
            values = values[..., None] if axis is None else np.moveaxis(values, axis, -1)
            pixels = as_pixels(values := values.copy(), -1, drop_alpha=False)
            is_labeled = find_labeled_pixels(mask, ignore_label)
            if pixels.valid is None or pixels.valid.reshape(mask.shape)[is_labeled].any():
                found.append((window, values, mask))
                has_alpha &= has_opaque_alpha(pixels.values, pixels.valid)
    metadata, images = scene.metadata, []
    for window, values, _ in found:
        if values.shape[-1] in (2, 4) and not has_alpha:  # A band may be constant in one window.
            metadata = replace(metadata, is_color=False)
        factors, origin = [1.0] * len(window), get_origin(window)
        located = resample_metadata(metadata, scene.shape, get_shape(window), factors, origin)
        images.append(make_array_view(values, values.ndim - 1, located))
    return [window for window, *_ in found], images, [mask for *_, mask in found]


def extract_labeled_windows(
    image: Any,
    labels: Any,
    window_size: int | Sequence[int],
    column: str | None = None,
    channel_axis: ChannelAxis = "auto",
    *,
    ignore_label: Any = -1,
) -> tuple[list[Any], list[ClassArray]]:
    """Cut a scene into disjoint windows, and read those that have labels.

    A window is one sample, so any cross-validation or search over them is spatially blocked. Only
    these windows of `image` are read. Give the segmenter a `segment_size`, so that its segments
    are alike in a window and in the scene.

    Parameters
    ----------
    image : path, ImageView, DataArray, or NumPy, Zarr or Dask array
        The scene, of any size.
    labels : mask, geopandas.GeoDataFrame, or the path of either
        A mask on the grid of `image`, or annotations as for `rasterize_annotations`.
    window_size : int or sequence of int
        The side of a window in pixels, or its length along each spatial axis. Those at the far
        edges are smaller; the last two share a remainder below a quarter of this.
    column : str, optional
        The column of classes in annotations; needed if there are several.
    channel_axis : "auto", int, str or None, default="auto"
        The channel axis of `image`, where it is ambiguous.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels, in a mask and in `y`. Pass it to the estimator too.

    Returns
    -------
    X : list of ImageView
        The windows in raster order, in memory, with their georeferencing, band names and pixel
        size. Without a CRS, each one's transform leads to the pixels of the scene.
    y : list of ndarray
        The mask of each window.

    Raises
    ------
    ValueError
        If no pixel with data is labeled, or a mask is not on the grid of `image`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_superpixels.datasets import extract_labeled_windows
    >>> scene, mask = np.zeros((300, 400, 3), np.uint8), np.full((300, 400), -1)
    >>> mask[10, 20], mask[250, 130] = 0, 1
    >>> X, y = extract_labeled_windows(scene, mask, 100)
    >>> len(X), X[1].shape, X[1].transform, int(y[1][50, 30])
    (2, (100, 100, 3), (1.0, 0.0, 100.0, 0.0, 1.0, 200.0), 1)
    """
    spatial_shape = labels.shape if isinstance(labels, np.ndarray) else None
    scene = open_large_image(image, channel_axis, spatial_shape=spatial_shape)
    masks = WindowLabels(labels, scene, window_size, column, ignore_label)
    _, X, y = read_windows(scene, masks, ignore_label)
    if masks.annotations is not None:
        masks.annotations.report_outside(len(masks.annotations.parts) > 0)
    if not X:
        raise ValueError(
            f"labels has no labeled pixel with data; ignore_label is {ignore_label!r}."
        )
    return X, y
