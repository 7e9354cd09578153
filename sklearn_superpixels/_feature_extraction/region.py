"""A feature table with a row for each superpixel."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._core.calibration import (
    BAND_PROPERTIES,
    SIZE_PROPERTIES,
    Calibrated,
    check_calibration,
    fit_calibration,
)
from .._core.containers import set_public_module
from .._core.estimators import BatchEstimator
from .._core.segmentation import Segmentation, as_segmentations
from .._core.sources import (
    get_extra_channels,
    get_source,
    read_source_pixels,
    restrict_to_labels,
    sample_source_pixels,
)
from .._engine import (
    RunLengthLabels,
    check_value_range,
    compute_value_range,
    sample_pixels,
)
from .._io.axes import ChannelAxis
from .._io.metadata import ImageProperties, Pixels
from .._utils.arrays import FloatArray, IndexArray, ObjectArray
from .._utils.parallel import map_images
from .._utils.validation import InvalidParameter, check_choice, check_int
from .bands import BandProjection, fit_band_projection, scale_to_unit_range
from .descriptors import GROUPS, PRESETS
from .measurements import MAX_SCALES, Columns, FeatureSpec
from .output import format_table, make_row_index
from .table import ImageKind, ImageSummary, TableBuilder
from .value_range import ValueScale, fit_value_ranges, select_value_scale

MAX_SAMPLED_IMAGES = 16  # The "components" group is fitted on this many images' worth of samples.


def _get_image_kind(segmentation: Segmentation, pixels: Pixels) -> ImageKind:
    convert2lab = get_source(segmentation).convert2lab and pixels.n_channels in (1, 3)
    extra_names = tuple(get_extra_channels(segmentation))
    return ImageKind(segmentation.ndim, pixels.n_channels, convert2lab, extra_names)


def _summarize_image(
    features: SuperpixelFeatures,
    sample_step: int,
    segmentation: Segmentation,
    pixels: Pixels | None = None,
) -> ImageSummary:
    pixels = pixels or sample_source_pixels(segmentation)
    kind, dtype = _get_image_kind(segmentation, pixels), pixels.values.dtype.name
    value_range = samples = None
    if pixels.valid is None or pixels.valid.any():
        if dtype != "uint8":
            value_range = compute_value_range(pixels, joint=kind.convert2lab)
        if "components" in _resolve_groups(features.groups, kind):
            samples = sample_pixels(pixels)[::sample_step].copy()
    channel_axis = get_source(segmentation).channel_axis
    return ImageSummary(kind, dtype, value_range, samples, segmentation.spacing, channel_axis)


def _compute_columns(
    builder: TableBuilder, pixels: Pixels, extra_channels: Columns, regions: RunLengthLabels
) -> Columns:
    origin = (0,) * len(pixels.shape)
    measurements = builder.measure_regions(pixels, extra_channels, regions, origin, pixels.shape)
    adjacency = regions.adjacency if builder.needs_adjacency else None
    return builder.derive_columns(measurements, adjacency)


@set_public_module
class SuperpixelFeatures(TransformerMixin, Calibrated, BatchEstimator):
    """Describe each superpixel of each image by one row of a table.

    Rows are ordered by image and then by label. `row_index`, and the index of pandas output, map
    each row to both. :doc:`/features` defines every column.

    Parameters
    ----------
    groups : {"auto", "single", "appearance"}, str or sequence of str, default="auto"
        The groups of columns, in order: any of "color", "bands", "components", "histogram",
        "texture", "filters", "shape", "position" and "context". "auto" selects groups by the
        number of channels. "single" is for training on one image, and "appearance" has no shape,
        position or whole-image columns.
    n_bins : int, default=8
        The number of bins in each histogram.
    n_scales : int, default=3
        The number of texture and filter scales, in octaves from 1 pixel; at most 5.
    value_range : (low, high) or array of shape (n_bands, 2), optional
        The values of black and white. By default 0 and 255 for uint8, and for other dtypes the
        range of the training images, so that brightness is comparable across images.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    feature_names_ : ndarray of str
        The names of the columns.
    image_kind_ : tuple
        The images' number of spatial axes and of channels, whether these are color or gray, and
        the names of the channels that earlier steps added.
    value_ranges_ : dict
        The value range of the training images for each dtype.
    band_projection_ : tuple of ndarray, or None
        The center and the matrix of the "components" group.
    spacing_ : tuple of float, "metadata" or None
        The spacing of later images that state none: that of the training images, or "metadata"
        if these had several.
    channel_axis_ : "auto", int, str or None
        The channel axis of the first training image.
    calibration_ : dict
        The band names, scales, offsets and pixel sizes that the training images stated. A later
        image that states others is an error.

    See Also
    --------
    SuperpixelClassifier : Classify pixels from this table.
    BagOfSuperpixels : Reduce this table to one row per image.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_superpixels import CASSegmenter, SuperpixelFeatures
    >>> steps = make_pipeline(CASSegmenter(100), SuperpixelFeatures(["color"]))
    >>> steps.fit_transform(load_sample_images().images).shape
    (200, 10)
    >>> steps[-1].get_feature_names_out().tolist()
    ['L_mean', 'a_mean', 'b_mean', 'L_std', 'a_std', 'b_std', 'chroma', 'hue', 'a_by_L', 'b_by_L']
    """

    feature_names_: ObjectArray
    image_kind_: tuple[Any, ...]
    value_ranges_: dict[str, FloatArray]
    band_projection_: tuple[FloatArray, ...] | None
    spacing_: tuple[float, ...] | str | None
    channel_axis_: ChannelAxis

    def __init__(
        self,
        groups: str | Sequence[str] = "auto",
        *,
        n_bins: int = 8,
        n_scales: int = 3,
        value_range: ArrayLike | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.groups = groups
        self.n_bins = n_bins
        self.n_scales = n_scales
        self.value_range = value_range
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        super()._migrate_state(state, version)
        if version == 1 and "feature_names_" in state:  # Version 1 stored no range for uint8.
            state["value_ranges_"] = state["value_ranges_"] | fit_value_ranges({}, has_uint8=True)
            state.update(band_projection_=None, spacing_=None, channel_axis_="auto")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the channels and the value range of the images.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            A pair takes any label map, as `Segmentation.from_labels` does.
        y : None
            Ignored.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the images differ in their number of axes or their channels.
        """
        segmentations = as_segmentations(X)
        summarize = partial(_summarize_image, self, 1 + len(segmentations) // MAX_SAMPLED_IMAGES)
        summaries = map_images(summarize, segmentations, n_jobs=self.n_jobs)
        fit_from_summaries(self, summaries, segmentations)
        return self

    def _compute_rows(self, segmentation: Segmentation, pixels: Pixels | None = None) -> FloatArray:
        if segmentation.n_segments == 0:
            return np.empty((0, len(self.feature_names_)))
        check_calibration(self.calibration_, segmentation)
        pixels = pixels or read_source_pixels(segmentation)
        builder = make_table_builder(self, _get_image_kind(segmentation, pixels), pixels)
        spacing = self.spacing_ if segmentation.spacing is None else segmentation.spacing
        spacing = pixels.metadata.resolve_spacing(spacing)
        regions = RunLengthLabels(segmentation.labels, segmentation.n_segments, spacing)
        pixels = restrict_to_labels(segmentation, pixels)
        columns = _compute_columns(builder, pixels, get_extra_channels(segmentation), regions)
        return np.array(list(columns.values())).T

    def transform(self, X: Any) -> Any:
        """Compute the table.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            Images of the same kind as in `fit`.

        Returns
        -------
        ndarray or DataFrame of shape (n_superpixels, n_features)
        """
        check_is_fitted(self, "feature_names_")
        tables = map_images(
            self._compute_rows, as_segmentations(X), n_jobs=self.n_jobs, verbose=self.verbose
        )
        table = tables[0] if len(tables) == 1 else np.concatenate(tables)
        return format_table(self, table, list(map(len, tables)))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return ``fit(X).transform(X)``.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The training images.
        y : None
            Ignored.

        Returns
        -------
        ndarray or DataFrame of shape (n_superpixels, n_features)
        """
        segmentations = as_segmentations(X)
        if len(segmentations) > 1 or self.verbose:
            return self.fit(segmentations).transform(segmentations)
        map_image = partial(map_images, n_jobs=self.n_jobs)  # One image is read once for both.
        pixels = map_image(read_source_pixels, segmentations)
        summaries = map_image(partial(_summarize_image, self, 1), segmentations, pixels)
        fit_from_summaries(self, summaries, segmentations)
        [table] = map_image(self._compute_rows, segmentations, pixels)
        return format_table(self, table, [len(table)])

    @staticmethod
    def row_index(X: Any) -> IndexArray:
        """Return the image and the label that each row of ``transform(X)`` describes.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            As for `transform`.

        Returns
        -------
        ndarray of shape (n_superpixels, 2)
            The image's position in `X`, and the label.
        """
        return make_row_index([segmentation.n_segments for segmentation in as_segmentations(X)])

    def get_feature_names_out(self, input_features: Any = None) -> ObjectArray:
        """Return the column names.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self, "feature_names_")
        return self.feature_names_.copy()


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
    builder = TableBuilder(_make_feature_spec(features, kind), ValueScale(np.array([[0.0, 1.0]])))
    shape = (1,) * kind.ndim  # The table of a single pixel has every column.
    pixels = Pixels(np.zeros((1, 1, 1, kind.n_channels), np.uint8), None, shape)
    columns = _compute_columns(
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
    features.feature_names_ = np.array(names, dtype=object)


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
