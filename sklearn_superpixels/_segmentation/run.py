"""From users' images to the engine, and from its results to labels and warnings."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from .._core.containers import FeatureImage, compute_coverage, make_source_fields
from .._core.pixels import as_pixels
from .._core.segmentation import Segmentation
from .._core.sources import make_engine_input
from .._io.axes import ChannelAxis
from .._io.files import is_path
from .._io.limits import MAX_PIXELS, check_size
from .._io.metadata import ImageMetadata, ReadRequest
from .._io.readers import open_source
from .._utils.arrays import LabelArray
from .._utils.parallel import count_threads, map_with_positions
from .._utils.threads import use_threads
from .sizes import count_segments, enforce_sizes, make_count_warning, resolve_settings
lazy from .._core.result_cache import ResultCache
lazy from .._engine import (
    EngineInput,
    NamedChannels,
    RunLengthLabels,
    SegmentationResult,
    SegmentationSettings,
    compute_component_sizes,
    segment_images,
)
lazy from .video import continue_segmentation

MAX_GROUPED_VALUES = 2**16  # Arrays up to this size are validated together, for the batch loop.
MAX_SERIAL_VALUES = 2**19  # A smaller array gains nothing from joblib's configured threads.
_NO_LABELS = np.empty(0, np.int32)


class ImageResult(NamedTuple):
    """The engine's result for one image, and how the image was read."""

    result: SegmentationResult
    warning: str | None
    metadata: ImageMetadata
    spacing: tuple[float, ...] | None
    convert2lab: bool


def read_input(
    settings: SegmentationSettings, image: Any, mask: Any = None, with_digest: bool = False
) -> EngineInput:
    """Read and validate one image for the engine."""
    if isinstance(image, FeatureImage):
        return make_engine_input(image, compute_coverage(image, mask))
    if isinstance(image, Segmentation):
        raise TypeError("Expected an image, but got a Segmentation. Pass its .image.")
    return as_pixels(
        image, settings.channel_axis, mask, drop_alpha=settings.convert2lab, with_digest=with_digest
    )


def _match_seeds(settings: SegmentationSettings, result: SegmentationResult) -> SegmentationResult:
    """Give each segment the index of the nearest seed where that seed is still free."""
    if settings.seeds is None or result.centers is None or result.n_segments != len(settings.seeds):
        return result
    distances, nearest = KDTree(settings.seeds).query(result.centers)
    order = np.argsort(distances, kind="stable")
    matched_seeds, first_indices = np.unique(nearest[order], return_index=True)
    mapping = np.full(result.n_segments + 1, -1, np.int32)
    mapping[order[first_indices]] = matched_seeds
    unmatched_seeds = np.setdiff1d(np.arange(result.n_segments), matched_seeds)
    mapping[np.flatnonzero(mapping[:-1] < 0)] = unmatched_seeds
    centers = result.centers[np.argsort(mapping[:-1])]
    return result._replace(labels=mapping[result.labels], centers=centers)


def _segment_inputs(
    settings: SegmentationSettings,
    inputs: Sequence[EngineInput],
    batch_size: int = 1,
    with_centers: bool = True,
) -> Iterator[ImageResult]:
    """Segment one input, or several with the same shape and neither no-data nor metadata."""
    pixels = inputs[0].pixels if isinstance(inputs[0], NamedChannels) else inputs[0]
    if pixels.valid is None:
        island_sizes = np.array([math.prod(pixels.shape)])
    else:
        island_sizes = compute_component_sizes(pixels.valid)
    settings = resolve_settings(settings, pixels.metadata, pixels.shape, sum(island_sizes.tolist()))
    count = count_segments(settings, island_sizes)
    warning = make_count_warning(settings, count, len(island_sizes))
    spacing = None if settings.spacing is None else tuple(map(float, settings.spacing))
    requested, settings = settings, settings._replace(n_segments=max(count, 1), previous=None)
    with_centers |= settings.seeds is not None
    results = segment_images(settings, inputs, batch_size=batch_size, with_centers=with_centers)
    for image, result in zip(inputs, results, strict=True):
        if requested.previous is not None and count:
            result = continue_segmentation(settings, requested.previous, image, result)
        labels = enforce_sizes(result.labels, count, settings.bounds, requested)
        if labels is not result.labels:
            centers = RunLengthLabels(labels, count).centers if with_centers else None
            result = result._replace(labels=labels, centers=centers)
        yield ImageResult(
            _match_seeds(settings, result), warning, pixels.metadata, spacing, settings.convert2lab
        )


def segment_image(settings: SegmentationSettings, image: Any, mask: Any, n_jobs: Any) -> LabelArray:
    """Return the labels of one image, for the public functions."""
    is_small = n_jobs is None and isinstance(image, np.ndarray) and image.size < MAX_SERIAL_VALUES
    with nullcontext() if is_small else use_threads(count_threads(n_jobs)):
        [each] = _segment_inputs(settings, [read_input(settings, image, mask)], with_centers=False)
    if each.warning:
        warnings.warn(each.warning, stacklevel=3)
    return each.result.labels


def _copy_result(each: ImageResult, dtype: Any) -> ImageResult:
    """Return a copy of what users can edit, with labels of `dtype`."""
    result = each.result._replace(
        labels=each.result.labels.astype(dtype),
        centers=copy(each.result.centers),
        weights=each.result.weights.copy(),
    )
    metadata = each.metadata if each.metadata.rpcs is None else deepcopy(each.metadata)
    return each._replace(result=result, metadata=metadata)


def _segment_cached(
    settings: SegmentationSettings, cache: ResultCache, batch_size: int, image: Any
) -> ImageResult:
    def compute_result() -> ImageResult:
        inputs = [read_input(settings, image, with_digest=True)]
        each = next(_segment_inputs(settings, inputs, batch_size))
        return _copy_result(each, np.min_scalar_type(-1 - each.result.n_segments))

    if is_path(image):  # The stored result may be that of an equal file.
        each = cache.get_result(compute_result, path := Path(image).absolute())
        if each.metadata.path != path:
            each = each._replace(metadata=replace(each.metadata, path=path))
        return _copy_result(each, np.int32)
    if math.prod(getattr(image, "shape", ())) > MAX_PIXELS:  # Refuse before hashing.
        header = open_source(image, ReadRequest(settings.channel_axis, access="header"))
        check_size(header.shape, header.n_channels)
    return _copy_result(cache.get_result(compute_result, image), np.int32)


def segment_chunk(
    settings: SegmentationSettings,
    cache: ResultCache,
    batch_size: int,
    keep_labels: bool,
    start: int,
    images: Sequence[Any],
) -> list[ImageResult]:
    """Segment the `images` at positions `start` and up of a batch of `batch_size`.

    At most one large image is in memory at a time, and its labels only if `keep_labels`.
    """

    def take_result(results: Iterator[ImageResult]) -> ImageResult:
        each = next(results)
        return (
            each if keep_labels else each._replace(result=each.result._replace(labels=_NO_LABELS))
        )

    read = partial(read_input, settings, with_digest=keep_labels)
    results: Iterator[ImageResult]
    if cache.directory:
        results = map(partial(_segment_cached, settings, cache, batch_size), images)
        return map_with_positions(take_result, start, [results] * len(images))
    if all(type(image) is np.ndarray and image.size <= MAX_GROUPED_VALUES for image in images):
        inputs = map_with_positions(read, start, images)
        groups = (list(group) for _, group in itertools.groupby(inputs, _get_group_key))
    else:
        groups = ([read(image)] for image in images)
    results = (*_segment_inputs(settings, group, batch_size) for group in groups)
    return map_with_positions(take_result, start, [results] * len(images))


def _get_group_key(pixels: Any) -> object:
    return pixels.shape if pixels.valid is None else object()


def make_segmentation(
    channel_axis: ChannelAxis, value_range: Any, image: Any, each: ImageResult
) -> Segmentation:
    result, fields = each.result, make_source_fields(image, each.metadata, channel_axis, True)
    fields["convert2lab"] = each.convert2lab
    assert result.centers is not None
    return Segmentation(
        result.labels,
        result.n_segments,
        result.centers,
        result.weights,
        result.weight_names,
        each.spacing,
        None if value_range is None else np.array(value_range, float),
        **fields,
    )
