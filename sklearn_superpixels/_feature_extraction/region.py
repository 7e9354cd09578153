"""A feature table with a row for each superpixel."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._core.calibration import (
    Calibrated,
    check_calibration,
)
from .._core.callers import check_next_step
from .._core.containers import set_public_module
from .._core.estimators import BatchEstimator
from .._core.result_cache import ResultCache, get_state
from .._core.segmentation import Segmentation, as_segmentations
from .._core.sources import (
    get_extra_channels,
    get_source,
    read_source_pixels,
    restrict_to_labels,
)
from .._engine import (
    RunLengthLabels,
)
from .._io.axes import ChannelAxis
from .._io.metadata import Pixels
from .._utils.arrays import FloatArray, IndexArray, ObjectArray
from .._utils.parallel import map_images
from .fitting import (
    compute_columns,
    fit_from_summaries,
    get_image_kind,
    make_table_builder,
    summarize_image,
)
from .output import format_table, make_row_index
from .table import ImageSummary
from .value_range import fit_value_ranges

MAX_SAMPLED_IMAGES = 16  # The "components" group is fitted on this many images' worth of samples.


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
    memory : str, path or joblib.Memory, optional
        A directory in which to :doc:`cache </search>` each image's result.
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
        memory: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.groups = groups
        self.n_bins = n_bins
        self.n_scales = n_scales
        self.value_range = value_range
        self.memory = memory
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
        cache = ResultCache(self.memory, "summaries", self.groups)
        step = 1 + len(segmentations) // MAX_SAMPLED_IMAGES

        def summarize(segmentation: Segmentation) -> ImageSummary:
            compute = partial(summarize_image, self.groups, segmentation)
            source = get_source(segmentation)
            values = source.image if source.sample is None else source.sample
            is_cheap = isinstance(values, np.ndarray) and values.dtype == np.uint8
            each = compute() if is_cheap else cache.get_result(compute, segmentation)
            samples = each.samples
            return each if samples is None else each._replace(samples=samples[::step].copy())

        summaries = map_images(summarize, segmentations, n_jobs=self.n_jobs)
        fit_from_summaries(self, summaries, segmentations)
        return self

    def _compute_rows(self, segmentation: Segmentation, pixels: Pixels | None = None) -> FloatArray:
        if segmentation.n_segments == 0:
            return np.empty((0, len(self.feature_names_)))
        pixels = pixels or read_source_pixels(segmentation)
        builder = make_table_builder(self, get_image_kind(segmentation, pixels), pixels)
        spacing = self.spacing_ if segmentation.spacing is None else segmentation.spacing
        spacing = pixels.metadata.resolve_spacing(spacing)
        regions = RunLengthLabels(segmentation.labels, segmentation.n_segments, spacing)
        pixels = restrict_to_labels(segmentation, pixels)
        columns = compute_columns(builder, pixels, get_extra_channels(segmentation), regions)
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
        cache = ResultCache(self.memory, "tables", get_state(self, "channel_axis_"), is_shared=True)

        def get_rows(segmentation: Segmentation) -> FloatArray:
            if segmentation.n_segments:
                check_calibration(self.calibration_, segmentation)
            return cache.get_result(partial(self._compute_rows, segmentation), segmentation)

        tables = map_images(get_rows, as_segmentations(X), n_jobs=self.n_jobs, verbose=self.verbose)
        table = tables[0] if len(tables) == 1 and not cache.directory else np.concatenate(tables)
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
        check_next_step(self, y)
        if len(segmentations) > 1 or self.verbose or self.memory is not None:
            return self.fit(segmentations).transform(segmentations)
        map_image = partial(map_images, n_jobs=self.n_jobs)  # One image is read once for both.
        pixels = map_image(read_source_pixels, segmentations)
        summaries = map_image(partial(summarize_image, self.groups), segmentations, pixels)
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
