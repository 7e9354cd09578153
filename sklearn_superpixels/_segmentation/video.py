"""Temporally stable labels for ``init=previous``.

The previous labels are moved with the scene and intersected with an independent segmentation of
the new frame. The pieces are then merged to the requested count, with hysteresis: joining pieces
of one previous segment is cheaper. So a border moves, or a segment splits, only on strong evidence.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._core.borders import dilate_by_ball
from .._core.containers import FeatureImage
from .._core.segmentation import Segmentation
from .._core.sources import make_engine_input, read_source_pixels
from .._engine import (
    EngineInput,
    FeaturePlanes,
    MergeContext,
    RunLengthLabels,
    SegmentationResult,
    SegmentationSettings,
    compute_log_residual,
    count_luminance_channels,
    estimate_motion,
    intersect_labels,
    make_channel_roles,
    match_ids,
    move_regions,
)
from .._io.metadata import Pixels
from .._utils.arrays import FloatArray, LabelArray
from .._utils.validation import InvalidParameter

HYSTERESIS = 15.0  # The factor on the cost of merging pieces of different previous segments.
SCENE_CUT_RATIO = 1.35  # The typical residual of the moved labels, over the independent ones.
RESIDUAL_FLOOR = 1.0  # In squared units of lightness.


def _load_luminance(image: EngineInput, convert2lab: bool) -> FloatArray:
    if isinstance(image, Pixels):
        if convert2lab and image.n_channels == 3:  # Green is most of the luminance, and faster.
            image = replace(image, values=image.values[..., 1:2])
        count = count_luminance_channels(make_channel_roles(image.n_channels, convert2lab))
        planes = FeaturePlanes.from_pixels(image, convert2lab)
    else:
        names = tuple(image.channels)[: (count := count_luminance_channels(image.roles))]
        channels = [image.channels[name] for name in names]
        planes = FeaturePlanes.from_channels(channels, [*map(image.value_ranges.get, names)])
    return (planes if count == 1 else planes.average_channels(count)).get_channel(0)


def _load_previous_frame(previous: Segmentation, convert2lab: bool) -> FloatArray | None:
    """Return the luminance of the previous frame, or None if its source is gone or has changed."""
    with suppress(OSError, ValueError):
        image = previous.image
        source = (
            make_engine_input(image)
            if isinstance(image, FeatureImage)
            else read_source_pixels(previous)
        )
        return _load_luminance(source, convert2lab)
    return None


def _resample[T: np.ndarray](array: T, shape: tuple[int, ...]) -> T:
    """Resize to `shape` by nearest neighbors."""
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        if old != new:
            array = array.take((2 * np.arange(new) + 1) * old // (2 * new), axis)  # type: ignore[assignment]
    return array


def _predict_labels(previous: Segmentation, image: EngineInput, convert2lab: bool) -> LabelArray:
    """Return the previous labels at the positions to which the scene has moved."""
    frame = _load_luminance(image, convert2lab)
    if previous.ndim != frame.ndim:
        raise InvalidParameter(f"init has shape {previous.shape}, but the image has {frame.shape}.")
    labels = np.clip(_resample(previous.labels, frame.shape), -1, previous.n_segments - 1)
    if (previous_frame := _load_previous_frame(previous, convert2lab)) is None:
        return labels
    previous_frame = _resample(previous_frame, frame.shape)
    return move_regions(
        labels, *estimate_motion(labels, previous.n_segments, previous_frame, frame)
    )


def continue_segmentation(
    settings: SegmentationSettings,
    previous: Segmentation,
    image: EngineInput,
    independent: SegmentationResult,
) -> SegmentationResult:
    """Return the segmentation of `image` that continues `previous`, given an `independent` one."""
    count = independent.n_segments
    predicted = _predict_labels(previous, image, settings.convert2lab)
    piece_labels, n_pieces = intersect_labels(independent.labels, predicted)
    pieces = RunLengthLabels(piece_labels, n_pieces, settings.spacing)
    first_pixels = tuple(pieces.moments.origins.T[-predicted.ndim :])
    previous_ids, groups = predicted[first_pixels], independent.labels[first_pixels]

    # Fixed weights may name contour and texture, which must then be loaded.
    context = MergeContext(
        settings._replace(ward=True), image, pieces, sharp_only=settings.weights is None
    )
    known_areas = pieces.areas * (previous_ids >= 0)
    residuals = [
        compute_log_residual(*context.statistics[:2], known_areas, each, RESIDUAL_FLOOR)
        for each in (previous_ids, groups)
    ]
    if is_continuous := residuals[0] - residuals[1] <= np.log(SCENE_CUT_RATIO):
        groups = context.merge_with_hysteresis(previous_ids, HYSTERESIS)
    ids = match_ids(groups, previous_ids, pieces.areas, count)[groups]
    labels = pieces.decode(ids)
    if not (is_continuous and settings.n_sweeps):
        return independent._replace(labels=labels, centers=RunLengthLabels(labels, count).centers)
    frozen = ~dilate_by_ball(labels != predicted, 1.75)  # By one pixel, diagonals included.
    labels, centers = context.refine_boundaries(
        labels, count, frozen, settings.n_sweeps, settings.smoothness
    )
    return independent._replace(labels=labels, centers=centers)
