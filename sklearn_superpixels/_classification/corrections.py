"""Predicted masks that agree with the labels they were trained on."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from .._core.segmentation import Segmentation
from .._core.sources import get_source, read_source_pixels
from .._core.targets import count_overlaps, find_labeled_pixels
from .._io.masks import as_ground_truth
from .._utils.arrays import ClassArray, FloatArray, IndexArray, MaskArray

MAX_CHANNELS = 16  # Evenly spaced bands from which the steps between pixels are measured.


def _list_pixel_edges(
    segmentation: Segmentation, indices: IndexArray
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return the adjacent pairs among the flat pixel `indices` that share a label, and lengths."""
    shape, labels = segmentation.shape, segmentation.labels.ravel()
    spacing = (1.0,) * len(shape) if segmentation.spacing is None else segmentation.spacing
    edges, stride = [], 1
    for size, length in zip(shape[::-1], spacing[::-1], strict=True):
        first = np.flatnonzero(indices // stride % size < size - 1)
        first = first[labels[indices[first]] == labels[indices[first] + stride]]
        second = np.searchsorted(indices, indices[first] + stride)
        edges.append((first, second, np.full(len(first), float(length))))
        stride *= size
    first, second, lengths = map(np.concatenate, zip(*edges, strict=True))
    return first, second, lengths


def _compute_step_costs(
    segmentation: Segmentation, indices: IndexArray, first: IndexArray, second: IndexArray
) -> FloatArray:
    """Return the squared change in value along each edge, relative to the median change."""
    steps = np.zeros(len(first))
    if get_source(segmentation).image is None or len(first) == 0:
        return steps
    pixels = read_source_pixels(segmentation)
    values = pixels.values[..., :: 1 + pixels.n_channels // MAX_CHANNELS]
    for channel in values[np.unravel_index(indices, values.shape[:3])].T.astype(np.float64):
        steps += np.nan_to_num(np.abs(channel[first] - channel[second]))
    return np.square(steps / (max(np.median(steps), 0.1 * steps.mean()) or 1.0))


def _split_superpixels(
    mask: ClassArray, segmentation: Segmentation, is_split: MaskArray, labeled: MaskArray
) -> None:
    """In the superpixels `is_split`, copy each pixel's class from the nearest labeled pixel.

    Distance is geodesic within the superpixel, and grows across edges in the image.
    """
    indices = np.flatnonzero(np.append(is_split, False)[segmentation.labels])
    first, second, lengths = _list_pixel_edges(segmentation, indices)
    costs = lengths * (1 + _compute_step_costs(segmentation, indices, first, second))
    graph = sparse.csr_array((costs, (first, second)), (len(indices), len(indices)))
    seeds = np.flatnonzero(labeled.ravel()[indices])
    *_, nearest = dijkstra(graph, False, seeds, return_predecessors=True, min_only=True)
    is_reached = nearest >= 0
    mask.flat[indices[is_reached]] = mask.flat[indices[nearest[is_reached]]]


def apply_corrections(
    ignore_label: Any, mask: ClassArray, segmentation: Segmentation, target: Any
) -> ClassArray:
    """Give the labeled pixels of `target` their class, and split superpixels that have several."""
    if target is None:
        return mask
    truth, labels = as_ground_truth(target, segmentation), segmentation.labels
    labeled = find_labeled_pixels(truth, ignore_label) & (labels >= 0)
    mask[labeled] = np.asarray(truth)[labeled]
    counts, _ = count_overlaps(labels, truth, ignore_label, segmentation.n_segments)
    is_split = np.diff(counts.indptr) > 1
    if is_split.any():
        is_split &= np.bincount(labels[~labeled] + 1, minlength=len(is_split) + 1)[1:] > 0
    if is_split.any():
        _split_superpixels(mask, segmentation, is_split, labeled)
    return mask
