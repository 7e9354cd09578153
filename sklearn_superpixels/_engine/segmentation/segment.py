"""The entry point of segmentation, which selects the route: the whole image, or strips."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, LabelArray
from ..._utils.threads import get_thread_count, use_threads
from ..filters.loading import (
    as_native_rows,
    compute_offset_and_gain,
    fits_float32,
    is_rgb,
)
from ..filters.noise import estimate_sigma, select_neighborhoods
from ..filters.value_range import check_value_range, compute_batch_value_ranges
from ..layout import compute_centers
from .plan import make_initial_weights, make_plan
from .settings import SegmentationSettings, list_features
from .source import EngineInput, FeatureSource, NamedChannels, get_smoothed_side
from .strips import StripRunner, plan_strips
from .whole import segment_batch, segment_whole

MIN_THREADED_VALUES = 1_000_000  # Below this, waking a thread costs more than it saves.
MAX_BATCH_VALUES = 2**15  # In larger images, the Python overhead is negligible.
MIN_BATCH_SIZE = 500  # A smaller batch does not amortize compiling the batch loop.


class SegmentationResult(NamedTuple):
    """The result for one image. It omits the image, so that worker processes do not copy that."""

    labels: LabelArray
    n_segments: int
    centers: FloatArray | None
    weights: FloatArray
    weight_names: tuple[str, ...]  # The features, then "spatial".
    n_iter: int = 0


def segment_images(
    settings: SegmentationSettings,
    images: Iterable[EngineInput],
    *,
    batch_size: int = 1,
    with_centers: bool = True,
) -> Iterator[SegmentationResult]:
    """Yield the segmentation of each image. The result does not depend on the route.

    `images` are part of a batch of `batch_size`. If that is large, consecutive small images of
    one shape are consumed and segmented together; otherwise one image is consumed per result.
    """
    can_batch = batch_size >= MIN_BATCH_SIZE and not settings.sigma and not settings.uses_windows
    for key, group in itertools.groupby(images, _get_batch_key if can_batch else lambda _: None):
        for image, result in _segment_group(settings, group, is_batch=key is not None):
            yield result or _segment_image(settings, image, with_centers)


def _segment_image(
    settings: SegmentationSettings, image: EngineInput, with_centers: bool
) -> SegmentationResult:
    source = FeatureSource(settings, image)
    names, shape = source.features.names, source.pixels.shape
    if source.n_valid == 0:
        labels, centers = np.full(shape, -1, np.int32), np.empty((0, len(shape)))
        weights = make_initial_weights(settings, names)
        return SegmentationResult(labels, 0, centers, weights, (*names, "spatial"))

    plan = source.make_plan(settings)
    rows, labels = plan_strips(plan.grid.shape, source.halo), np.empty(plan.grid.shape, np.int32)
    is_threaded = get_thread_count() > 1 and labels.size * len(names) >= MIN_THREADED_VALUES
    seeds = plan.seeds if settings.uses_windows else None
    if len(rows) > 1 or is_threaded or seeds is not None:
        with nullcontext() if is_threaded else use_threads(1):
            sums, weights, ranges = StripRunner(source, plan, rows).segment(seeds, labels)
    else:
        n_channels = source.n_loaded if plan.grid.block_shape[1] > 1 else len(names)
        planes = source.load_rows(rows[0], n_channels, derive=False)
        sums, weights, ranges = segment_whole(planes, plan, labels)
    if settings.oversampling != 1 and not any(ranges.tolist()[:-1]):
        # No feature varies, so surplus seeds would only make the grid irregular.
        return _segment_image(settings._replace(oversampling=1.0), image, with_centers)
    return SegmentationResult(
        labels=labels.reshape(shape),
        n_segments=sums.shape[1] - 1,
        centers=compute_centers(sums[0, :-1], len(shape)) if with_centers else None,
        weights=weights,
        weight_names=(*names, "spatial"),
        n_iter=plan.grid.n_iterations,
    )


def _get_batch_key(image: EngineInput) -> Hashable:
    """Return a key that images of one compiled loop share, or None if `image` cannot join one."""
    if isinstance(image, NamedChannels) or image.valid is not None or len(image.shape) > 2:
        return None
    values = image.values
    return (values.shape, values.dtype) if values.size <= MAX_BATCH_VALUES else None


def _segment_group(
    settings: SegmentationSettings, group: Iterable[Any], is_batch: bool
) -> Iterable[tuple[EngineInput, SegmentationResult | None]]:
    """Pair each image with its result, or with None if it needs `_segment_image`."""
    if not is_batch:
        return zip(group, itertools.repeat(None))
    images = list(group)
    shape, n_channels, count = images[0].shape, images[0].n_channels, settings.n_segments
    features, to_lab = list_features(settings, n_channels), is_rgb(images[0], settings.convert2lab)
    names = features.names
    plan = make_plan(settings, features, shape, math.prod(shape), len(names) > n_channels)
    if plan.grid.n_segments < count:
        return zip(images, itertools.repeat(None))
    values = np.concatenate([image.values for image in images])
    if settings.value_range is None:
        ranges = compute_batch_value_ranges(values, joint=to_lab)
    else:
        ranges = check_value_range(settings.value_range, n_channels, to_lab)
        ranges = np.tile(ranges, (len(values), 1, 1))
    is_regular = ranges[..., 0] < ranges[..., 1]
    is_regular &= values.itemsize <= 2 or fits_float32(ranges)
    ranges[~is_regular] = 0, 1
    if side := get_smoothed_side(settings, shape, math.prod(shape)):
        indices = select_neighborhoods(shape, n_channels)
        samples = values.reshape(len(values), -1, n_channels).take(indices, axis=1).astype(float)
        is_regular[
            [estimate_sigma(*each, side) > 0 for each in zip(samples, ranges, strict=True)]
        ] = False

    labels = np.empty((len(values), *shape), np.int32)
    geometry = np.empty((len(values), count, 4), np.float32)
    weights, varies = np.empty((len(values), len(names) + 1)), np.empty(len(values), bool)
    low, gain = compute_offset_and_gain(ranges, n_channels)
    segment_batch(
        as_native_rows(values),
        low,
        gain,
        settings.tails,
        to_lab,
        plan,
        labels,
        geometry,
        weights,
        varies,
    )
    centers = compute_centers(geometry, 2)
    weight_names, n_iter = (*names, "spatial"), plan.grid.n_iterations
    results = (
        SegmentationResult(labels[i], count, centers[i], weights[i], weight_names, n_iter)
        if is_done
        else None
        for i, is_done in enumerate((is_regular.all(axis=1) & varies).tolist())
    )
    return zip(images, results, strict=True)
