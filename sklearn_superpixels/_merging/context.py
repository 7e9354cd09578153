"""From a `Segmentation` to the engine's merge context, and refinement of the merged labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.containers import FeatureImage, compute_coverage
from .._core.segmentation import Segmentation, make_region_map
from .._core.sources import get_source, make_engine_input, read_source_pixels, restrict_to_labels
from .._engine import (
    COMPRESSED_TAILS,
    EngineInput,
    MergeContext,
    RunLengthLabels,
    SegmentationSettings,
)
from .._segmentation import get_settings
from .._segmentation.cas_segmenter import CASSegmenter
from .._utils.arrays import LabelArray, MaskArray

MIN_TRAINING_SEGMENTS = 4  # For objects, training pairs are sampled down to half this count.
FREEZE_MARGIN = 5.0  # In units of the mean feature distance of a pixel to its leaf.


def adapt_to_objects(settings: SegmentationSettings, dtype: Any) -> SegmentationSettings:
    """Return settings under which the channels of a crop equal those of the whole scene."""
    is_8_bit = settings.value_range is None and dtype == np.uint8
    value_range = (0, 255) if is_8_bit else settings.value_range
    return settings._replace(value_range=value_range, smooths_noise=False)


def make_merge_context(
    leaves: Segmentation, n_segments: int | None, learned: bool, convert2lab: bool | None = None
) -> MergeContext:
    """Load the features of `leaves`, with CAS's metric for `n_segments`; None for objects.

    If `learned`, contour and texture are omitted, and a gray image is treated as color.
    `convert2lab` overrides the choice between color and bands that `leaves` was made with.
    """
    convert2lab = get_source(leaves).convert2lab if convert2lab is None else convert2lab
    segmenter = CASSegmenter(
        n_segments or MIN_TRAINING_SEGMENTS,
        convert2lab=convert2lab,
        spacing=leaves.spacing,
        value_range=None if n_segments else leaves.value_range,
    )
    settings = get_settings(segmenter)
    if learned and segmenter.value_range is None:  # Stored regressors depend on these values.
        settings = settings._replace(tails=COMPRESSED_TAILS, smooths_noise=False)
    image: EngineInput
    if isinstance(features := leaves.image, FeatureImage):
        pixels = restrict_to_labels(leaves, compute_coverage(features))
        image = make_engine_input(features, pixels)
    else:
        image = pixels = restrict_to_labels(leaves, read_source_pixels(leaves))
        if learned and convert2lab and pixels.n_channels == 1:
            image = replace(pixels, values=pixels.values.repeat(3, axis=3))
    if n_segments is None:
        settings = adapt_to_objects(settings, pixels.values.dtype)
    return MergeContext(settings, image, make_region_map(leaves), learned or n_segments is None)


def _find_frozen_leaves(
    context: MergeContext, merged: RunLengthLabels, leaf_labels: LabelArray
) -> MaskArray:
    """Return the leaves whose pixels refinement must not move.

    Refinement compares pixels with region means, so it would undo a merge that contradicts them.
    A leaf may change only if it lies on a border and no adjacent region's mean is much closer.
    """
    pairs = context.regions.edges.pairs
    pairs = pairs[leaf_labels[pairs[:, 0]] != leaf_labels[pairs[:, 1]]]
    leaves, neighbors = pairs.ravel(), pairs[:, ::-1].ravel()
    own, adjacent = context.compute_distances(merged, leaves, leaf_labels[[leaves, neighbors]])
    frozen = np.ones(len(leaf_labels), bool)
    frozen[leaves] = False
    frozen[leaves[adjacent + FREEZE_MARGIN < own]] = True
    return frozen


def refine_merged(
    context: MergeContext,
    leaves: Segmentation,
    merged: Segmentation,
    leaf_labels: LabelArray,
    n_sweeps: int,
    smoothness: float,
) -> Segmentation:
    """Refine the borders of `merged`, where leaf i has ``leaf_labels[i]``."""
    regions = make_region_map(merged)
    frozen = np.asarray(leaves.paint(_find_frozen_leaves(context, regions, leaf_labels)), bool)
    labels, centers = context.refine_boundaries(
        merged.labels, merged.n_segments, frozen, n_sweeps, smoothness
    )
    return replace(merged, labels=labels, centers=centers)
