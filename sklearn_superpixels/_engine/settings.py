"""The validated parameters of a segmentation, and the plan that they give for one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from .._utils.arrays import FloatArray
from .._utils.validation import InvalidParameter, check_spacing
from .config import (
    DISTANCE_COST,
    WARD_COST,
    EngineConfig,
    MergeCost,
    SegmentationPlan,
)
from .grid import SeedGrid, plan_seed_grid
from .kernels.color import FULL_SCALE
from .loading import (
    LAB_ROLES,
    ChannelRole,
    count_luminance_channels,
    make_channel_names,
    make_channel_roles,
)
lazy from .segment import SegmentationResult

CAS_FEATURES: tuple[ChannelRole, ...] = ("contour", "texture")  # Their names, and their roles.
INIT_SEARCH_RADIUS = 2.0  # In seed steps. Given seeds may be unevenly spaced.
CAS_GRAY_GAIN = 0.4  # Contour and texture are balanced for three color channels, not for one.
# In 3-D, clusters with a low spatial weight stay connected but become porous.
CAS_VOLUME_GAIN, DSLIC_VOLUME_GAIN = 35.0, 2.0
VOLUME_ENCLOSURE_GAIN = -1.5


@dataclass(frozen=True)
class SegmentationSettings:
    """A segmenter's parameters. `channel_axis`, `spacing` and `value_range` are checked on use."""

    method: Literal["cas", "dslic"]
    config: EngineConfig
    n_segments: int
    compactness: float
    sigma: float | tuple[float, ...]  # In units of `spacing`, or in pixels for each axis.
    convert2lab: bool
    channel_axis: Any
    spacing: Any
    value_range: Any
    seeds: FloatArray | None  # (n_segments, ndim); a regular grid if None.
    weights: Mapping[str, float] | None = None  # By feature name; equal if None.
    feature_ranges: FloatArray | None = None  # Measured on each image if None.


class Features(NamedTuple):
    """The channels that a method clusters. Names only label the weights."""

    names: tuple[str, ...]
    roles: tuple[ChannelRole, ...]

    def take_first(self, count: int) -> Features:
        return Features(self.names[:count], self.roles[:count])


def list_features(settings: SegmentationSettings, n_channels: int) -> Features:
    """Return the features that the method derives from `n_channels` channels."""
    derived = CAS_FEATURES if settings.method == "cas" else ()
    return Features(
        make_channel_names(n_channels, settings.convert2lab) + derived,
        make_channel_roles(n_channels, settings.convert2lab) + derived,
    )


def make_initial_weights(settings: SegmentationSettings, names: tuple[str, ...]) -> FloatArray:
    """Return a weight for each of `names` and one for position, which sum to 1."""
    given = settings.weights
    if given is None:
        return np.full(len(names) + 1, 1 / (len(names) + 1))
    # A gray image has no chroma, so weights for color images still apply to it.
    if unknown := set(given) - {*names, "spatial"} - ({"a", "b"} if "L" in names else set()):
        raise InvalidParameter(
            f"weights names {sorted(unknown)}, but the features are {[*names, 'spatial']}."
        )
    spatial = given.get("spatial", np.mean(list(given.values())))
    weights = np.array([*(given.get(name, 0.0) for name in names), spatial])
    if not weights.any():
        raise InvalidParameter(f"weights are 0 for all of {[*names, 'spatial']}; raise one.")
    return np.asarray(weights / weights.sum())


def _compute_gains(
    settings: SegmentationSettings, roles: tuple[ChannelRole, ...], grid: SeedGrid
) -> FloatArray:
    """Return the constant factor on each channel's squared distance, then that of position."""
    if settings.method == "dslic":
        spatial = (settings.compactness / grid.step) ** 2 * min(grid.thickness, DSLIC_VOLUME_GAIN)
        return np.array([*[1.0] * len(roles), spatial])
    is_gray = sum(role not in CAS_FEATURES for role in roles) == 1
    gains = [CAS_GRAY_GAIN if is_gray and role in CAS_FEATURES else 1.0 for role in roles]
    return np.array([*gains, settings.compactness * min(grid.thickness**2.5, CAS_VOLUME_GAIN)])


def _make_merge_cost(
    settings: SegmentationSettings, roles: tuple[ChannelRole, ...], grid: SeedGrid
) -> MergeCost:
    if not settings.config.ward:
        return DISTANCE_COST
    cost = WARD_COST
    if roles[:3] != LAB_ROLES:
        # Shading and Weber's law apply to reflected light, not to the dark background of other
        # images. Those are noisier too, so shape counts more.
        cost = cost._replace(
            lightness_power=0.0,
            lightness_discount=0.0,
            large_area_power=0.6,
            enclosure_gain=-0.8,
            distance_floor=0.35,
        )
    if grid.thickness > 1:
        cost = cost._replace(side_power=2 / 3, enclosure_gain=VOLUME_ENCLOSURE_GAIN)
    return cost


def _make_grid(settings: SegmentationSettings, shape: tuple[int, ...], n_valid: int) -> SeedGrid:
    config, is_seeded = settings.config, settings.seeds is not None
    return plan_seed_grid(
        (1, *shape)[-3:],
        check_spacing(settings.spacing, len(shape)),
        n_valid,
        min(settings.n_segments, n_valid),
        1.0 if is_seeded else config.oversampling,
        config.max_iter,
        config.approximate,
        INIT_SEARCH_RADIUS if is_seeded else 1.0,
    )


def _downsample_seeds(seeds: FloatArray, shape: tuple[int, ...], grid: SeedGrid) -> FloatArray:
    if seeds.shape[1] != len(shape) or (seeds < -0.5).any() or (seeds > shape).any():
        raise InvalidParameter(
            f"init must hold positions (row before column) within an image of shape {shape}."
        )
    positions = np.zeros((len(seeds), 3))
    positions[:, -len(shape) :] = np.minimum(seeds, np.subtract(shape, 1))
    cell = np.divide(grid.spacing, grid.pixel_spacing)
    return np.asarray(np.maximum((positions + 0.5) / cell - 0.5, 0))


def count_sharp_channels(roles: tuple[ChannelRole, ...]) -> int:
    """Count the leading channels that localize a border: contour and texture are 3 pixels wide."""
    count = len(roles)
    while count > 1 and roles[count - 1] in CAS_FEATURES:
        count -= 1
    return count


def make_plan(
    settings: SegmentationSettings,
    features: Features,
    shape: tuple[int, ...],
    n_valid: int,
    derives_features: bool = False,
) -> SegmentationPlan:
    """Resolve `settings` for an image with `features` and `n_valid` valid pixels."""
    names, roles = features
    grid, seeds, ranges = (
        _make_grid(settings, shape, n_valid),
        settings.seeds,
        settings.feature_ranges,
    )
    return SegmentationPlan(
        grid,
        settings.config,
        _make_merge_cost(settings, roles, grid),
        count_luminance_channels(roles),
        count_sharp_channels(roles),
        derives_features,
        make_initial_weights(settings, names),
        _compute_gains(settings, roles, grid),
        np.empty(0) if ranges is None else ranges,
        np.empty((0, 3)) if seeds is None else _downsample_seeds(seeds, shape, grid),
    )


def compute_segment_sides(
    settings: SegmentationSettings, shape: tuple[int, ...], n_valid: int
) -> list[float]:
    """Return the side of a mean segment along each axis of `shape`, in pixels."""
    spacing, count = check_spacing(settings.spacing, len(shape)), min(settings.n_segments, n_valid)
    step = plan_seed_grid((1, *shape)[-3:], spacing, n_valid, count, 1.0, 1, False).step
    return [max(1.0, step / size) for size in spacing[-len(shape) :]]


def fix_metric(
    settings: SegmentationSettings,
    samples: Sequence[SegmentationResult],
    shape: tuple[int, ...],
    n_valid: int,
) -> SegmentationSettings:
    """Return settings whose feature ranges and weights are the same in every window of an image.

    `samples` are the results of some windows; `shape` and `n_valid` describe the whole image.
    """
    weights = np.array([sample.weights for sample in samples])
    ranges = np.array([sample.feature_ranges for sample in samples])
    widest, config = ranges.max(axis=0), settings.config
    widest[-1] = 2 * _make_grid(settings, shape, n_valid).step
    if config.adapt_weights:
        # Average each feature's factor in the distance, rescaled to the widest range.
        with np.errstate(all="ignore"):
            rescaled = weights * (widest / ranges) ** (2 / config.beta)
            logs = np.ma.masked_invalid(np.log(rescaled / rescaled[:, -1:])).mean(axis=0)
        # A feature that is constant in every sample may still vary elsewhere.
        shared = np.exp(logs.filled(logs.mean() + (logs.count() == 1))).tolist()
        by_name = dict(zip(samples[0].weight_names, shared, strict=True))
        settings = replace(settings, weights=by_name, config=config._replace(adapt_weights=False))
    return replace(settings, feature_ranges=np.where(widest > 0, widest, FULL_SCALE))
