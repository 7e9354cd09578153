"""The plan that settings give for one image: all that compiled code reads, but the pixels."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray
from ..._utils.validation import InvalidParameter, check_spacing
from ..filters.loading import LAB_ROLES, ChannelRole, count_luminance_channels
from ..regions.bounds import AreaBounds
from ..regions.merge import DISTANCE_COST, WARD_COST, MergeCost
from .grid import SeedGrid, plan_seed_grid
from .settings import CAS_FEATURES, Features, SegmentationSettings, count_sharp_channels
from .weights import MetricOptions

INIT_SEARCH_RADIUS = 2.0  # In seed steps. Given seeds may be unevenly spaced.
CAS_GRAY_GAIN = 0.4  # Contour and texture are balanced for three color channels, not for one.
CAS_COLOR_GAIN = 0.25  # Merging measures contrast and texture itself, and more exactly.
# In 3-D, clusters with a low spatial weight stay connected but become porous.
CAS_VOLUME_GAIN, DSLIC_VOLUME_GAIN = 20.0, 2.0
VOLUME_ENCLOSURE_GAIN = -1.5
REFERENCE_CHANNEL_COUNTS = frozendict(cas=5, dslic=3)  # The spatial gain grows above these.
# From the first compactness to the second, all that makes segments uneven fades out.
REGULAR_COMPACTNESS = frozendict(cas=(3.0, 300.0), dslic=(25.0, 250.0))
MAX_RIGIDITY = 1000.0
BOUNDED_POWERS = (1.5, 0.7)  # Added to those of the two areas, for half to twice the mean size.
MAX_AREA_MARGIN = 0.85  # Refinement and the last fragments still add to a merged region.
# Shading and Weber's law apply to reflected light, not to the dark background of other images.
# Those are noisier too, so shape counts more.
BAND_COST = WARD_COST._replace(
    large_area_power=0.6,
    distance_power=0.78,
    chroma_power=0.0,
    contrast_power=0.76,
    lightness_power=0.0,
    enclosure_gain=-0.8,
    deviation_gain=1.0,
    lightness_discount=0.0,
    distance_floor=0.25,
    contrast_floor=0.5,
    fragment_power=2.0,
    sliver_area=0.1,
    soft_max_area=4.0,
)


class SegmentationPlan(NamedTuple):
    """Arrays have an entry per channel and one for position. The last fields are the settings'."""

    grid: SeedGrid
    cost: MergeCost
    metric_options: MetricOptions
    n_luminance_channels: int  # The leading channels whose mean is the luminance.
    n_sharp_channels: int  # The leading channels that localize a border to one pixel.
    derives_features: bool  # Whether the last two channels are CAS's, to be computed on cells.
    weights: FloatArray
    ranges: FloatArray  # Measured if empty.
    seeds: FloatArray  # (count, 3) in cells; spread evenly if empty.
    min_area: int
    structure: float
    smoothness: float
    n_sweeps: int
    ward: bool
    approximate: bool
    adapt_weights: bool
    structure_sigma: float
    adaptive_density: bool


_COPIED_FIELDS: tuple[str, ...] = SegmentationPlan._fields[
    SegmentationPlan._fields.index("n_sweeps") :
]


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
    gain = CAS_GRAY_GAIN if is_gray else 1.0
    gain = CAS_COLOR_GAIN if settings.ward and roles[:3] == LAB_ROLES else gain
    gains = [gain if role in CAS_FEATURES else 1.0 for role in roles]
    return np.array([*gains, settings.compactness * min(grid.thickness**2.5, CAS_VOLUME_GAIN)])


def _aim_at_bounds(cost: MergeCost, bounds: AreaBounds, mean_area: float) -> MergeCost:
    """Return a `cost` whose merges leave few segments outside of `bounds`."""
    lower, upper = bounds.min_area / mean_area, bounds.max_area / mean_area
    if lower <= cost.fragment_area and upper >= cost.soft_max_area:
        return cost
    tightness = min(max(lower, 1 / upper), 0.9)
    power = tightness / (1 - tightness)
    return cost._replace(
        small_area_power=cost.small_area_power + BOUNDED_POWERS[0] * power,
        large_area_power=cost.large_area_power + BOUNDED_POWERS[1] * power,
        soft_max_area=min(cost.soft_max_area, MAX_AREA_MARGIN * upper),
        excess_power=2 * cost.excess_power,
    )


def _make_merge_cost(
    settings: SegmentationSettings, roles: tuple[ChannelRole, ...], grid: SeedGrid
) -> MergeCost:
    if not settings.ward:
        return DISTANCE_COST
    cost = WARD_COST if roles[:3] == LAB_ROLES else BAND_COST
    if count_sharp_channels(roles) > 3:
        cost = cost._replace(deviation_gain=0.0)
    if grid.thickness > 1:
        cost = cost._replace(side_power=2 / 3, enclosure_gain=VOLUME_ENCLOSURE_GAIN)
    return _aim_at_bounds(cost, settings.bounds, grid.n_valid / grid.n_segments)


def _compute_regularity(settings: SegmentationSettings) -> float:
    """Return how far `compactness` has gone toward a regular grid, from 0 to 1."""
    onset, limit = REGULAR_COMPACTNESS[settings.method]
    return min(max(math.log(settings.compactness / onset, limit / onset), 0.0), 1.0)


def make_grid(settings: SegmentationSettings, shape: tuple[int, ...], n_valid: int) -> SeedGrid:
    is_seeded = settings.seeds is not None
    return plan_seed_grid(
        (1, *shape)[-3:],
        check_spacing(settings.spacing, len(shape)),
        n_valid,
        min(settings.n_segments, n_valid),
        1.0 if is_seeded else settings.oversampling ** (1 - _compute_regularity(settings)),
        settings.max_iter,
        settings.approximate,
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


def make_plan(
    settings: SegmentationSettings,
    features: Features,
    shape: tuple[int, ...],
    n_valid: int,
    derives_features: bool = False,
) -> SegmentationPlan:
    """Resolve `settings` for an image with `features` and `n_valid` valid pixels.

    Calls with equal arguments may share the plan, so its arrays must not be modified.
    """
    try:
        return _build_plan(settings, features, shape, n_valid, derives_features)  # type: ignore[arg-type]
    except TypeError:  # Settings with an array or a mapping are not hashable.
        return _build_plan.__wrapped__(settings, features, shape, n_valid, derives_features)


@lru_cache(maxsize=64)
def _build_plan(
    settings: SegmentationSettings,
    features: Features,
    shape: tuple[int, ...],
    n_valid: int,
    derives_features: bool,
) -> SegmentationPlan:
    names, roles = features
    grid, seeds, ranges = (
        make_grid(settings, shape, n_valid),
        settings.seeds,
        settings.feature_ranges,
    )
    n_luminance_channels, n_sharp_channels = (
        count_luminance_channels(roles),
        count_sharp_channels(roles),
    )
    regularity = _compute_regularity(settings)
    return SegmentationPlan(
        grid=grid,
        cost=_make_merge_cost(settings, roles, grid),
        metric_options=MetricOptions(
            _compute_gains(settings, roles, grid),
            settings.beta,
            settings.normalize,
            REFERENCE_CHANNEL_COUNTS[settings.method],
            n_sharp_channels,
            n_luminance_channels,
            settings.ward,
            MAX_RIGIDITY**regularity,
        ),
        n_luminance_channels=n_luminance_channels,
        n_sharp_channels=n_sharp_channels,
        derives_features=derives_features,
        weights=make_initial_weights(settings, names),
        ranges=np.empty(0) if ranges is None else ranges,
        seeds=np.empty((0, 3)) if seeds is None else _downsample_seeds(seeds, shape, grid),
        min_area=settings.bounds.min_area,
        structure=settings.structure * (1 - regularity),
        # Many channels average their noise, so outlines need less smoothing.
        smoothness=settings.smoothness * min(1.0, (3 / n_sharp_channels) ** 0.25),
        **{name: getattr(settings, name) for name in _COPIED_FIELDS},
    )


def compute_segment_sides(
    settings: SegmentationSettings, shape: tuple[int, ...], n_valid: int
) -> list[float]:
    """Return the side of a mean segment along each axis of `shape`, in pixels."""
    spacing, count = check_spacing(settings.spacing, len(shape)), min(settings.n_segments, n_valid)
    step = plan_seed_grid((1, *shape)[-3:], spacing, n_valid, count, 1.0, 1, False).step
    return [max(1.0, step / size) for size in spacing[-len(shape) :]]
