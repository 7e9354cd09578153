"""The output of pixel-feature steps as a large image, computed window by window."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.containers import FeatureImage, compute_coverage
from .._core.pixels import as_pixels
from .._engine import ChannelRole
from .._feature_extraction.pixel import PixelStep
from .._feature_extraction.windowed import WindowedSteps, make_windowed_steps
from .._utils.arrays import ImageArray
from .._utils.validation import InvalidParameter
from ._inputs import DataArrayLayout, LargeArray
from ._statistics import ImageStatistics
from ._tiles import Task, TileGrid
from ._windows import Source, Window, make_window, pad_window

N_LOCALITY_PROBES = 4
PROBE_RADIUS = 8
LOCALITY_TOLERANCE = 1e-3  # As a fraction of a channel's range.


class FeatureStack(NamedTuple):
    source: Source  # Yields arrays with the channels first, all NaN on no-data.
    roles: dict[str, ChannelRole]  # Of every channel, by name.
    unscaled_names: tuple[str, ...]  # Of the channels that are in the user's own units.


def _compute_features(
    steps: WindowedSteps,
    layout: DataArrayLayout | None,
    values: ImageArray,
    window: Window,
    crop: Window,
) -> FeatureImage:
    features = steps.transform_window(
        values, layout.wrap_window(values, window) if layout else values
    )
    return replace(
        features, channels={name: each[crop] for name, each in features.channels.items()}
    )


def _stack_features(compute: Callable[..., FeatureImage], *arguments: Any) -> ImageArray:
    features = compute(*arguments)
    stack = np.stack(list(features.channels.values()))
    if (valid := compute_coverage(features).valid) is not None:
        np.copyto(stack, np.nan, where=~valid.reshape(features.shape))
    return stack


def _check_locality(
    steps: WindowedSteps, actual: FeatureImage, expected: FeatureImage
) -> tuple[dict[str, ChannelRole], tuple[str, ...]]:
    """Compare the function channels of a probe with those from a wider margin. Return the roles."""
    # The estimates of missing bands depend on the window, whatever the function does.
    is_complete = as_pixels(expected.image, steps.channel_axis).missing is None
    for name in expected.value_ranges if is_complete else ():
        low, high = expected.value_ranges[name]
        atol = LOCALITY_TOLERANCE * (high - low)
        if not np.allclose(
            actual.channels[name], expected.channels[name], atol=atol, equal_nan=True
        ):
            raise InvalidParameter(
                f"The channel {name!r} depends on pixels more than {steps.margin} away, so tiles "
                "would disagree. func must be local: pass statistics of the whole image, such as "
                "its maximum, as constants."
            )
    roles = {name: expected.roles.get(name, "custom") for name in expected.names}
    return roles, tuple(expected.value_ranges)


def make_feature_source(
    pixel_steps: Sequence[PixelStep], image: LargeArray, statistics: ImageStatistics, grid: TileGrid
) -> FeatureStack:
    """Return the channels that `pixel_steps` would compute for the whole `image`."""
    steps = make_windowed_steps(
        pixel_steps,
        channel_axis=image.source.channel_axis,
        metadata=image.metadata,
        ndim=len(image.shape),
        n_channels=statistics.n_channels,
        has_alpha=statistics.has_alpha and image.metadata.resolve_convert2lab(True),
        compute_range=lambda bands, joint: statistics.select_bands(bands).compute_value_range(
            joint
        ),
    )
    compute = partial(_compute_features, steps, image.layout)
    source = replace(image.source, convert=compute, margin=steps.margin)
    sources, positions = (
        (source, replace(source, margin=3 * steps.margin)),
        statistics.valid_positions,
    )
    probes = (
        pad_window(make_window(position, position + 1), PROBE_RADIUS, image.shape)[0]
        for position in positions[:: math.ceil(len(positions) / N_LOCALITY_PROBES)]
    )
    tasks = [Task(partial(_check_locality, steps), probe, sources) for probe in probes]
    (roles, unscaled_names), *_ = grid.run_tasks(tasks, "checking")
    source = replace(source, convert=partial(_stack_features, compute))
    return FeatureStack(source, roles, unscaled_names)
