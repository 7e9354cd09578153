"""What `SuperpixelFeatures` learns from images, and the table builder that follows from it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.calibration import (
    BAND_PROPERTIES,
    SIZE_PROPERTIES,
    fit_calibration,
)
from .._core.segmentation import Segmentation
from .._core.sources import (
    get_extra_channels,
    get_source,
    sample_source_pixels,
)
from .._engine import (
    RunLengthLabels,
    check_value_range,
    compute_value_range,
    sample_pixels,
)
from .._io.metadata import ImageProperties, Pixels
from .._utils.arrays import FloatArray
from .._utils.validation import InvalidParameter, check_choice, check_int
from .bands import BandProjection, fit_band_projection, scale_to_unit_range
from .descriptors import GROUPS, PRESETS
from .measurements import MAX_SCALES, Columns, FeatureSpec
from .table import ImageKind, ImageSummary, TableBuilder
from .value_range import ValueScale, fit_value_ranges, select_value_scale

if TYPE_CHECKING:
    from .region import SuperpixelFeatures


def get_image_kind(segmentation: Segmentation, pixels: Pixels) -> ImageKind:
    convert2lab = get_source(segmentation).convert2lab and pixels.n_channels in (1, 3)
    extra_names = tuple(get_extra_channels(segmentation))
    return ImageKind(segmentation.ndim, pixels.n_channels, convert2lab, extra_names)


def summarize_image(
    groups: Any, segmentation: Segmentation, pixels: Pixels | None = None
) -> ImageSummary:
    pixels = pixels or sample_source_pixels(segmentation)
    kind, dtype = get_image_kind(segmentation, pixels), pixels.values.dtype.name
    value_range = samples = None
    if pixels.valid is None or pixels.valid.any():
        if dtype != "uint8":
            value_range = compute_value_range(pixels, joint=kind.convert2lab)
        if "components" in _resolve_groups(groups, kind):
            samples = sample_pixels(pixels)
    channel_axis = get_source(segmentation).channel_axis
    return ImageSummary(kind, dtype, value_range, samples, segmentation.spacing, channel_axis)


def compute_columns(
    builder: TableBuilder, pixels: Pixels, extra_channels: Columns, regions: RunLengthLabels
) -> Columns:
    origin = (0,) * len(pixels.shape)
    measurements = builder.measure_regions(pixels, extra_channels, regions, origin, pixels.shape)
    adjacency = regions.adjacency if builder.needs_adjacency else None
    return builder.derive_columns(measurements, adjacency)


def _resolve_groups(groups: Any, kind: ImageKind) -> tuple[str, ...]:
    if isinstance(groups, str):
        groups = PRESETS[groups][kind.category] if groups in PRESETS else [groups]
    if not np.iterable(groups) or isinstance(groups, set) or not list(groups):
        raise InvalidParameter(
            f"groups must be one of {tuple(PRESETS)} or list some of {tuple(GROUPS)}; "
            f"got {groups!r}."
        )
    return tuple(check_choice(group, "Each of groups", tuple(GROUPS)) for group in groups)


def _make_feature_spec(features: SuperpixelFeatures, kind: ImageKind) -> FeatureSpec:
    projection = features.band_projection_
    return FeatureSpec(
        groups=_resolve_groups(features.groups, kind),
        n_bins=check_int(features.n_bins, "n_bins", 2, 256),
        n_scales=check_int(features.n_scales, "n_scales", 1, MAX_SCALES),
        n_channels=kind.n_channels,
        convert2lab=kind.convert2lab,
        projection=None if projection is None else BandProjection(*projection),
    )


def _get_explicit_range(features: SuperpixelFeatures, kind: ImageKind) -> FloatArray | None:
    if features.value_range is None:
        return None
    return check_value_range(features.value_range, kind.n_channels, joint=kind.convert2lab)


def _fit_projection(
    features: SuperpixelFeatures, kind: ImageKind, summaries: Sequence[ImageSummary]
) -> BandProjection:
    explicit_range = _get_explicit_range(features, kind)
    samples = []
    for summary in summaries:
        if summary.samples is not None:
            value_range = features.value_ranges_[summary.dtype]
            value_range = value_range if explicit_range is None else explicit_range
            scaled = scale_to_unit_range(summary.samples, value_range)
            samples.append(np.broadcast_to(scaled, (len(scaled), kind.n_channels)))
    if not sum(map(len, samples)):
        raise ValueError('The "components" group needs pixels with data, but X has none.')
    return fit_band_projection(np.concatenate(samples))


@lru_cache(maxsize=64)  # A search fits many times. A projection is not hashable.
def _list_feature_names(spec: FeatureSpec, kind: ImageKind) -> tuple[str, ...]:
    builder = TableBuilder(spec, ValueScale(np.array([[0.0, 1.0]])))
    shape = (1,) * kind.ndim  # The table of a single pixel has every column.
    pixels = Pixels(np.zeros((1, 1, 1, kind.n_channels), np.uint8), None, shape)
    columns = compute_columns(
        builder,
        pixels,
        dict.fromkeys(kind.extra_names, np.zeros(shape)),
        RunLengthLabels(np.zeros(shape, np.int32), 1),
    )
    names: list[str] = [name for name in columns if "{" not in name]
    for index, template in enumerate(columns):
        if "{" in template:
            name = template.format(*kind.extra_names)
            while name in names:
                name += "_"
            names.insert(index, name)
    return tuple(names)


def fit_from_summaries(
    features: SuperpixelFeatures,
    summaries: Sequence[ImageSummary],
    images: Sequence[ImageProperties],
) -> None:
    """Fit `features` in place from one summary per image."""
    kind = max((summary.kind for summary in summaries), key=lambda kind: kind.n_channels)
    ranges_by_dtype: dict[str, list[FloatArray]] = {}
    for position, summary in enumerate(summaries):
        if not kind.accepts(summary.kind):
            raise ValueError(
                f"All images of a table must be of one kind, but the image at position {position} "
                f"is {summary.kind} and another is {kind}."
            )
        if summary.value_range is not None:
            ranges_by_dtype.setdefault(summary.dtype, []).append(summary.value_range)
    spacings = {None if s.spacing is None else tuple(s.spacing) for s in summaries}
    has_uint8 = any(summary.dtype == "uint8" for summary in summaries)
    # With a spacing, shapes are measured in its units.
    groups_in_pixels = {"texture", "filters", "context", *["shape"] * (None in spacings)}
    depends_on_size = bool(groups_in_pixels & set(_resolve_groups(features.groups, kind)))
    features.calibration_ = fit_calibration(
        images, BAND_PROPERTIES + SIZE_PROPERTIES * (depends_on_size or bool(kind.extra_names))
    )
    features.image_kind_ = tuple(kind)
    features.value_ranges_ = fit_value_ranges(ranges_by_dtype, has_uint8)
    if None in spacings:
        features.spacing_ = None
    else:
        features.spacing_ = spacings.pop() if len(spacings) == 1 else "metadata"
    features.channel_axis_ = summaries[0].channel_axis
    features.band_projection_ = None
    if "components" in _resolve_groups(features.groups, kind):
        features.band_projection_ = tuple(_fit_projection(features, kind, summaries))

    _get_explicit_range(features, kind)
    spec = _make_feature_spec(features, kind)
    list_names = _list_feature_names.__wrapped__ if spec.projection else _list_feature_names
    features.feature_names_ = np.array(list_names(spec, kind), dtype=object)


def make_table_builder(
    features: SuperpixelFeatures, kind: ImageKind, sample: Pixels, with_means: bool = False
) -> TableBuilder:
    """Return the builder for an image of `kind`, whose values `sample` represents."""
    fitted_kind = ImageKind(*features.image_kind_)
    if kind.n_channels in (1, 3):  # Whether those are color or bands was decided in fit.
        kind = kind._replace(convert2lab=fitted_kind.convert2lab)
    if not fitted_kind.accepts(kind):
        raise ValueError(f"The image is {kind}, but the images in fit were {fitted_kind}.")
    if (value_range := _get_explicit_range(features, fitted_kind)) is None:
        scale = select_value_scale(sample, features.value_ranges_, fitted_kind.convert2lab)
    else:
        scale = ValueScale(value_range)
    return TableBuilder(_make_feature_spec(features, fitted_kind), scale, with_means)
