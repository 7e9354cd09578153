"""Per-region measurements that depend only on the pixels in and near a region."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.regions import compute_roundness
from .._engine import (
    FULL_SCALE,
    ChannelRole,
    FeaturePlanes,
    RunLengthLabels,
    compute_filter_responses,
    count_luminance_channels,
    make_band_names,
    make_channel_names,
    make_channel_roles,
)
from .._io.metadata import Pixels
from .._utils.arrays import FloatArray
from .bands import (
    BandProjection,
    measure_bands,
    measure_extra_channel,
    measure_means,
    scale_to_unit_range,
)
from .value_range import ValueScale

type Columns = dict[str, FloatArray]

MAX_SCALES = 5  # The texture kernel reads at most 16 pixels to each side.
MAX_SEPARATE_BANDS = 4  # With more bands, histograms and filters apply to their mean.
CHROMA_LIMIT = 32.0  # The bins of a and b span -32 to 32; the outer bins are unbounded.
DARK_OFFSET = 16.0  # Added to lightness in ratios: L + 16 is proportional to a power of luminance.
STATISTICS = ("mean", "std", "min", "max")
TEXTURE_FILTERS = ("horizontal", "rising", "vertical", "falling", "spot")


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """The validated parameters and image properties that determine the columns of a table."""

    groups: tuple[str, ...]
    n_bins: int
    n_scales: int
    n_channels: int
    convert2lab: bool
    projection: BandProjection | None  # For the "components" group.

    @property
    def channel_names(self) -> tuple[str, ...]:
        return make_channel_names(self.n_channels, self.convert2lab)

    @property
    def channel_roles(self) -> tuple[ChannelRole, ...]:
        return make_channel_roles(self.n_channels, self.convert2lab)


@dataclass(frozen=True, kw_only=True)
class ImageWindow:
    """The input of every measurement: a window that starts at `origin` of an image."""

    spec: FeatureSpec
    pixels: Pixels
    extra_channels: Mapping[str, FloatArray]
    regions: RunLengthLabels
    scale: ValueScale
    origin: Sequence[int]
    image_shape: Sequence[int]

    @cached_property
    def planes(self) -> FeaturePlanes:
        """CIELAB, or the bands on a scale of 0 to 100."""
        return FeaturePlanes.from_pixels(self.pixels, self.spec.convert2lab, self.scale.value_range)

    @cached_property
    def color_statistics(self) -> FloatArray:
        """The mean and standard deviation of `planes`, (2, n_regions, n_channels)."""
        statistics = self.regions.compute_statistics(self.planes)
        return np.array([statistics.mean, np.sqrt(statistics.variance)])

    @cached_property
    def summary_planes(self) -> tuple[FeaturePlanes, tuple[str, ...]]:
        """`planes` or, for many bands, their mean; and the names of the channels."""
        names = self.spec.channel_names
        if len(names) <= MAX_SEPARATE_BANDS:
            return self.planes, names
        return self.planes.average_channels(len(names)), ("brightness",)

    def measure_bands(self, extremes: bool = False) -> FloatArray:
        """Return the band statistics in the units of the training images."""
        return measure_bands(self.regions, self.pixels, extremes) * self.scale.gain


def _name_statistics(names: Sequence[str], statistics: FloatArray) -> Columns:
    return {
        f"{name}_{statistic}": table[:, channel]
        for statistic, table in zip(STATISTICS, statistics, strict=False)
        for channel, name in enumerate(names)
    }


def _measure_bands(window: ImageWindow) -> Columns:
    names = make_band_names(window.spec.n_channels)
    return _name_statistics(names, window.measure_bands(extremes=True))


def _measure_extra_channels(window: ImageWindow) -> Columns:
    columns: Columns = {}
    # A placeholder stands for the user's name, which might equal that of another column.
    for index, channel in enumerate(window.extra_channels.values()):
        columns |= _name_statistics(
            [f"{{{index}}}"], measure_extra_channel(window.regions, channel)
        )
    return columns


def _measure_color(window: ImageWindow) -> Columns:
    statistics = window.color_statistics if window.spec.convert2lab else window.measure_bands()
    return _name_statistics(window.spec.channel_names, statistics) | _measure_extra_channels(window)


def _measure_components(window: ImageWindow) -> Columns:
    assert window.spec.projection is not None
    center, matrix = window.spec.projection
    means = measure_bands(window.regions, window.pixels)[0]
    centered = scale_to_unit_range(means, window.scale.value_range) - center
    components = np.where(np.isnan(centered), 0, centered) @ matrix  # A missing band is average.
    columns = {f"component_{i}": column for i, column in enumerate(components.T)}
    return columns | _measure_extra_channels(window)


def _measure_means(window: ImageWindow) -> Columns:
    means = measure_means(window.regions, window.pixels, window.extra_channels)
    return {str(i): column for i, column in enumerate(means.T)}


def _count_present_values(window: ImageWindow, channel: int, bin_edges: FloatArray) -> FloatArray:
    """Return each region's histogram of one band, over the pixels that have the band."""
    assert window.pixels.missing is not None
    labels, shape = window.regions.decode(), (window.regions.n_regions, window.spec.n_bins)
    present = (labels >= 0) & ~window.pixels.missing[..., channel].reshape(labels.shape)
    bins = np.digitize(window.planes.get_channel(channel)[present], bin_edges.astype(np.float32))
    indices = np.ravel_multi_index((labels[present], bins), shape)
    counts = np.bincount(indices, minlength=shape[0] * shape[1]).reshape(shape)
    totals = counts.sum(axis=1, keepdims=True)
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))


def _measure_histograms(window: ImageWindow) -> Columns:
    (planes, names), n_bins = window.summary_planes, window.spec.n_bins
    roles = window.spec.channel_roles[: len(names)]
    spans = [(-CHROMA_LIMIT, CHROMA_LIMIT) if r == "chroma" else (0, FULL_SCALE) for r in roles]
    low, high = np.transpose(spans)[:, :, None]
    bin_edges = low + (high - low) * np.arange(1, n_bins) / n_bins
    fractions = window.regions.compute_histograms(planes, bin_edges)
    if window.pixels.missing is not None and roles[0] == "band" and planes is window.planes:
        for channel in np.flatnonzero(window.pixels.missing.any(axis=(0, 1, 2))).tolist():
            fractions[:, channel] = _count_present_values(window, channel, bin_edges[channel])
    return {
        f"{name}_bin_{i}": fractions[:, channel, i]
        for channel, name in enumerate(names)
        for i in range(n_bins)
    }


def _measure_filters(window: ImageWindow) -> Columns:
    (planes, names), regions = window.summary_planes, window.regions
    names = names[:1] if window.spec.convert2lab else names
    if planes is window.planes:
        means = window.color_statistics[0]
    else:
        means = regions.compute_statistics(planes).mean
    responses = compute_filter_responses(regions, planes, len(names), window.spec.n_scales)
    # Relative to the local brightness, responses change little with the illumination.
    brightness = np.maximum(responses.gaussian, 0) + DARK_OFFSET
    descriptors = {
        "contrast": means.T[: len(names)] - responses.gaussian,
        "gradient": responses.gradient,
        "hessian_max": responses.hessian_max,
        "hessian_min": responses.hessian_min,
        "ridge": responses.hessian_max - responses.hessian_min,
    }
    return {
        f"{name}_{descriptor}_{2**scale}": table[scale, channel] / brightness[scale, channel]
        for channel, name in enumerate(names)
        for descriptor, table in descriptors.items()
        for scale in range(window.spec.n_scales)
    }


def _measure_texture(window: ImageWindow) -> Columns:
    spec = window.spec
    responses = window.regions.compute_texture_responses(
        window.planes, count_luminance_channels(spec.channel_roles), spec.n_scales
    )
    names = [f"{name}_{2**scale}" for scale in range(spec.n_scales) for name in TEXTURE_FILTERS]
    return dict(zip(names, responses.T, strict=True))


def _measure_shape(window: ImageWindow) -> Columns:
    regions = window.regions
    ndim, spacing = len(regions.shape), np.array(regions.spacing)
    moments, _, boxes = regions.moments
    counts, axes = regions.areas, slice(4 - ndim, None)
    means = moments[:, 0, axes] / counts[:, None]
    covariance = moments[:, axes, axes] / counts[:, None, None] - means[:, :, None] * means[:, None]
    covariance *= np.outer(spacing, spacing)
    yy, xy, xx = covariance[:, -2, -2], covariance[:, -2, -1], covariance[:, -1, -1]
    if ndim == 2:  # The closed form is ten times as fast as eigvalsh.
        difference = np.hypot(xx - yy, 2 * xy)
        minor, major = (xx + yy - difference) / 2, (xx + yy + difference) / 2
    else:
        minor, _, major = np.linalg.eigvalsh(covariance).T
    minor, areas = np.maximum(minor, 0), counts * spacing.prod()
    return {
        "area": areas,
        "perimeter": regions.perimeters,
        "roundness": compute_roundness(areas, regions.perimeters, ndim),
        "extent": counts / (boxes[:, 1] - boxes[:, 0]).prod(axis=1),
        "major_axis": np.sqrt(4 * (ndim + 2) * major),
        "minor_axis": np.sqrt(4 * (ndim + 2) * minor),
        "eccentricity": np.sqrt(np.maximum(major - minor, 0) / np.maximum(major, 1e-300)),
        "stretch_x": (xx - yy) / np.maximum(xx + yy, 1e-300),
        "stretch_diagonal": 2 * xy / np.maximum(xx + yy, 1e-300),
    }


def _measure_position(window: ImageWindow) -> Columns:
    ndim = len(window.image_shape)
    moments, origins, _ = window.regions.moments
    centers = origins[:, -ndim:] + window.origin + moments[:, 0, -ndim:] / moments[:, 0, :1]
    relative_centers = (centers + 0.5) / window.image_shape
    return {
        f"{prefix}_{axis}": positions[:, i]
        for prefix, positions in (("center", centers), ("relative", relative_centers))
        for i, axis in enumerate("zyx"[-ndim:])
    }


GEOMETRIC_MEASUREMENTS = ("size", "shape", "position")  # These read no pixel values.
MEASUREMENTS = frozendict(
    size=lambda window: {"pixel_count": window.regions.areas},
    bands=_measure_bands,
    color=_measure_color,
    components=_measure_components,
    means=_measure_means,
    filters=_measure_filters,
    histogram=_measure_histograms,
    texture=_measure_texture,
    shape=_measure_shape,
    position=_measure_position,
)
