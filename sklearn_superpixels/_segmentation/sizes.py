"""The segment count and the minimum area that a segmenter's parameters give for one image."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._engine import SegmentationSettings
from .._io.metadata import ImageMetadata
from .._utils.arrays import CountArray, LabelArray
from .._utils.validation import InvalidParameter, check_spacing
lazy from .._engine import grow_small_regions

MAX_SMALL_ISLAND_FRACTION = 0.25  # Of `n_segments`; further small islands are added to the count.


def convert_to_pixels(size: float, spacing: Any) -> float:
    """Convert an area or volume in the units of `spacing` to a number of pixels."""
    return size if spacing is None else size / math.prod(map(float, spacing))


def compute_min_area(min_size: float | None, spacing: Any) -> int:
    """Return the fewest pixels that cover `min_size`, disregarding rounding error in `spacing`."""
    return math.ceil(min(convert_to_pixels(min_size or 0, spacing) * (1 - 1e-9), 2.0**62))


def resolve_settings(
    settings: SegmentationSettings, metadata: ImageMetadata, shape: tuple[int, ...], n_valid: int
) -> SegmentationSettings:
    """Return `settings` for an image of `shape` with `n_valid` valid pixels.

    `spacing` and `convert2lab` follow `metadata`, `segment_size` sets `n_segments`, and
    `min_size` sets `min_area`.
    """
    spacing, n_segments = metadata.resolve_spacing(settings.spacing), settings.n_segments
    check_spacing(spacing, len(shape))
    if settings.segment_size is not None:
        mean_area = convert_to_pixels(settings.segment_size, spacing)
        if mean_area < 1 - 1e-9:
            raise InvalidParameter(
                f"segment_size={settings.segment_size:g} is less than one pixel. It is an area or "
                f"volume in the units of spacing={spacing}."
            )
        n_segments = max(1, round(n_valid / mean_area))
    # Weights by name decide between color and bands, whatever the tags of this image are.
    convert2lab, names = settings.convert2lab, set(settings.weights or ())
    if not names & {"L", "a", "b"}:
        convert2lab = metadata.resolve_convert2lab(convert2lab)
    min_area = compute_min_area(settings.min_size, spacing)
    return replace(
        settings, min_area=min_area, n_segments=n_segments, spacing=spacing, convert2lab=convert2lab
    )


def count_segments(settings: SegmentationSettings, island_sizes: CountArray) -> int:
    """Return the final count for resolved `settings` and the pixel counts of the data's islands.

    Every island needs a segment. Those below the mean segment area may use a quarter of
    `n_segments`; any more are added, so that the large islands keep their part of the rest.
    """
    n_requested, n_valid = settings.n_segments, int(island_sizes.sum())
    min_area = max(1, settings.min_area)
    capacity = int(np.maximum(island_sizes // min_area, 1).sum())
    if n_valid and min_area > 1 and n_requested > capacity:
        origin = f" (from segment_size={settings.segment_size:g})" if settings.segment_size else ""
        raise InvalidParameter(
            f"min_size={settings.min_size:g} ({min_area} pixels) is impossible with "
            f"n_segments={n_requested}{origin}: the {n_valid} pixels with data hold at most "
            f"{capacity} such segments. Lower min_size or n_segments."
        )
    count = max(n_requested, len(island_sizes))
    if len(island_sizes) > 1 and settings.seeds is None and settings.previous is None:
        quotas = island_sizes * (n_requested / n_valid)
        n_reserved = n_requested - int(MAX_SMALL_ISLAND_FRACTION * n_requested)
        n_large = min(int(np.round(quotas[quotas >= 1]).sum()), n_reserved)
        count = max(count, int(np.count_nonzero(quotas < 1)) + n_large)
    return min(count, capacity)


def enforce_min_size(
    labels: LabelArray, count: int, min_size: float | None, min_area: int
) -> LabelArray:
    """Return `labels`, or a copy in which segments below `min_area` pixels have grown to it."""
    if min_area <= 1 or count == 0:
        return labels
    if (grown := grow_small_regions(labels, count, min_area)) is None:
        raise InvalidParameter(
            f"min_size={min_size:g} ({min_area} pixels) cannot be reached with n_segments={count} "
            f"on {np.count_nonzero(labels >= 0)} pixels with data. Lower min_size or n_segments."
        )
    return grown


def make_count_warning(settings: SegmentationSettings, count: int, n_islands: int) -> str | None:
    """Return the warning for a final `count` that differs from the requested one."""
    start = f"n_segments={settings.n_segments}, but there are"
    if count in (0, settings.n_segments):
        return None
    if count < settings.n_segments:
        return f"{start} {count} pixels with data; each is a segment."
    outcome = "" if count == n_islands else f" or more, which makes {count} segments"
    return f"{start} {n_islands} separate islands of data; each is a segment{outcome}."
