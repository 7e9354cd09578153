"""The segment count and the area bounds that a segmenter's parameters give for one image."""

import math
from typing import Any

import numpy as np

from .._engine import NO_BOUNDS, AreaBounds, SegmentationSettings, enforce_area_bounds
from .._io.metadata import ImageMetadata
from .._utils.arrays import CountArray, LabelArray
from .._utils.validation import InvalidParameter, check_spacing

MAX_SMALL_ISLAND_FRACTION = 0.25  # Of `n_segments`; further small islands are added to the count.


def convert_to_pixels(size: float, spacing: Any) -> float:
    """Convert an area or volume in the units of `spacing` to a number of pixels."""
    return size if spacing is None else size / math.prod(map(float, spacing))


def compute_bounds(min_size: float | None, max_size: float | None, spacing: Any) -> AreaBounds:
    """Convert the sizes to whole pixels, disregarding rounding error in `spacing`."""
    limit = NO_BOUNDS.max_area
    min_area = math.ceil(min(convert_to_pixels(min_size or 0, spacing) * (1 - 1e-9), limit))
    max_area = int(min(convert_to_pixels(max_size or math.inf, spacing) * (1 + 1e-9), limit))
    return AreaBounds(max(min_area, 1), max_area)


def describe_sizes(parameters: Any) -> str:
    """Quote the count and the sizes that the user gave to a segmenter or merger."""
    is_sized = getattr(parameters, "segment_size", None) is not None
    names = ("min_size", "max_size", "segment_size" if is_sized else "n_segments")
    values = {name: getattr(parameters, name, None) for name in names}
    *bounds, count = (f"{name}={value:.10g}" for name, value in values.items() if value is not None)
    return f"{' and '.join(bounds)} with {count}"


def resolve_settings(
    settings: SegmentationSettings, metadata: ImageMetadata, shape: tuple[int, ...], n_valid: int
) -> SegmentationSettings:
    """Return `settings` for an image of `shape` with `n_valid` valid pixels.

    `spacing` and `convert2lab` follow `metadata`, `segment_size` sets `n_segments`, and
    `min_size` and `max_size` set `bounds`.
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
    bounds = compute_bounds(settings.min_size, settings.max_size, spacing)
    if bounds.min_area > bounds.max_area:
        raise InvalidParameter(
            f"No segment can meet {describe_sizes(settings)}: in the units of spacing={spacing}, "
            f"it needs at least {bounds.min_area} pixels and at most {bounds.max_area}."
        )
    return settings._replace(
        bounds=bounds, n_segments=n_segments, spacing=spacing, convert2lab=convert2lab
    )


def count_segments(settings: SegmentationSettings, island_sizes: CountArray) -> int:
    """Return the final count for resolved `settings` and the pixel counts of the data's islands.

    Every island needs a segment. Those below the mean segment area may use a quarter of
    `n_segments`; any more are added, so that the large islands keep their part of the rest.
    """
    n_requested, n_valid = settings.n_segments, sum(island_sizes.tolist())
    if n_valid == 0:
        return 0
    count = max(n_requested, len(island_sizes))
    if len(island_sizes) > 1 and settings.seeds is None and settings.previous is None:
        quotas = island_sizes * (n_requested / n_valid)
        n_reserved = n_requested - int(MAX_SMALL_ISLAND_FRACTION * n_requested)
        n_large = min(int(np.round(quotas[quotas >= 1]).sum()), n_reserved)
        count = max(count, int(np.count_nonzero(quotas < 1)) + n_large)
    if settings.bounds == NO_BOUNDS:
        return min(count, n_valid)
    fewest, most = settings.bounds.compute_count_limits(island_sizes)
    start = f"{describe_sizes(settings)} is impossible:"
    if (is_indivisible := fewest > most).any():
        raise InvalidParameter(
            f"{start} {island_sizes[is_indivisible][0]} connected pixels with data cannot be "
            "divided into such segments. Lower min_size or raise max_size."
        )
    if settings.bounds.min_area > 1 and n_requested > most.sum():
        raise InvalidParameter(
            f"{start} the {n_valid} pixels with data hold at most {most.sum()} such segments, not "
            f"{n_requested}. Lower min_size, or ask for fewer segments."
        )
    if count < fewest.sum():
        raise InvalidParameter(
            f"{start} the {n_valid} pixels with data need at least {fewest.sum()} such segments, "
            f"not {count}. Raise max_size, or ask for more segments."
        )
    return min(count, int(most.sum()))


def enforce_sizes(
    labels: LabelArray, count: int, bounds: AreaBounds, parameters: Any
) -> LabelArray:
    """Return `labels`, or a copy whose segments lie within `bounds`. Errors quote `parameters`."""
    if (bounded := enforce_area_bounds(labels, count, bounds)) is None:
        raise InvalidParameter(
            f"{describe_sizes(parameters)} cannot be reached: no such {count} connected segments "
            f"were found in {np.count_nonzero(labels >= 0)} pixels with data. Widen the bounds."
        )
    return bounded


def make_count_warning(settings: SegmentationSettings, count: int, n_islands: int) -> str | None:
    """Return the warning for a final `count` that differs from the requested one."""
    start = f"n_segments={settings.n_segments}, but there are"
    if count in (0, settings.n_segments):
        return None
    if count < settings.n_segments:
        return f"{start} {count} pixels with data; each is a segment."
    outcome = "" if count == n_islands else f" or more, which makes {count} segments"
    return f"{start} {n_islands} separate islands of data; each is a segment{outcome}."
