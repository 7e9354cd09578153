"""A table of features that the user's function computes for the whole image."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._core.calibration import (
    BAND_PROPERTIES,
    SIZE_PROPERTIES,
    Calibrated,
    check_calibration,
    fit_calibration,
)
from .._core.callers import check_next_step
from .._core.containers import ImageContainer, set_public_module
from .._core.estimators import BatchEstimator
from .._core.feature_maps import read_feature_map
from .._core.function_identity import FileDigests, FunctionIdentity
from .._core.pooling import STATISTICS, pool_feature_map
from .._core.result_cache import ResultCache
from .._core.segmentation import Segmentation, as_segmentations
from .._core.sources import get_source, read_source_pixels
from .._io.axes import ChannelAxis
from .._utils.arrays import FloatArray, ImageArray, ObjectArray
from .._utils.parallel import map_images, map_with_positions
from .._utils.validation import InvalidParameter, check_choice
from .function import make_function_input
from .output import format_table


@set_public_module
class PooledFeatures(TransformerMixin, Calibrated, BatchEstimator):
    """Describe each superpixel by statistics of a feature map, such as a neural network's.

    The table has the rows of `SuperpixelFeatures`, so a ``FeatureUnion`` can join the two.

    Parameters
    ----------
    func : callable
        ``func(image, **kw_args)`` receives the source array; a file is decoded, channels last.
        It returns an array of shape (height, width, n_channels), with a leading depth axis for a
        volume, that covers the whole image at any resolution.
    statistic : {"mean", "std", "min", "max"} or sequence of these, default="mean"
        The statistics of each channel, as `Segmentation.pool_features` computes them.
    channel_axis : "auto", int or str, default="auto"
        The channel axis of the result of `func`, as for `Segmentation.pool_features`.
    kw_args : dict, optional
        Keyword arguments for `func`.
    memory : str, path or joblib.Memory, optional
        A directory in which to :doc:`cache </search>` each image's result.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. `func` must allow that.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    feature_names_ : ndarray of str
        The column names: "pooled_0_mean", "pooled_1_mean", ...
    calibration_ : dict
        As for `SuperpixelFeatures`.

    See Also
    --------
    FunctionFeatures : Give a function's channels to the segmenter.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_superpixels import CASSegmenter, PooledFeatures
    >>> def subsample(image):
    ...     return image[8::16, 8::16]
    >>> steps = make_pipeline(CASSegmenter(100), PooledFeatures(subsample))
    >>> steps.fit_transform(load_sample_images().images).shape
    (200, 3)
    """

    def __init__(
        self,
        func: Callable[..., Any],
        *,
        statistic: str | Sequence[str] = "mean",
        channel_axis: ChannelAxis = "auto",
        kw_args: Mapping[str, Any] | None = None,
        memory: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.func = func
        self.statistic = statistic
        self.channel_axis = channel_axis
        self.kw_args = kw_args
        self.memory = memory
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        super()._migrate_state(state, version)
        state["channel_axis"] = -1

    def __sklearn_clone__(self) -> Self:
        # The default would deep-copy a network that is `func`, its owner or in `kw_args`.
        clone = type(self)(**self.get_params(deep=False))
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        return clone.set_output(transform=output)

    def _check_statistics(self) -> list[str]:
        is_sequence = isinstance(self.statistic, list | tuple) and self.statistic
        statistics = dict.fromkeys(self.statistic) if is_sequence else [self.statistic]
        return [check_choice(statistic, "statistic", STATISTICS) for statistic in statistics]

    def _compute_feature_map(self, segmentation: Segmentation) -> ImageArray:
        image = make_function_input(
            get_source(segmentation).image, read_source_pixels(segmentation)
        )
        output = self.func(image, **(self.kw_args or {}))
        values = read_feature_map(output, self.channel_axis, segmentation, segmentation.shape)
        if values.ndim == segmentation.ndim:
            if np.greater(values.shape, segmentation.shape).any():  # Such as (tokens, channels).
                raise ValueError(
                    f"func returned shape {values.shape} for an image of shape "
                    f"{segmentation.shape}. Return the spatial axes and then a channel axis."
                )
            values = values[..., None]
        return values

    def _compute_tables(self, segmentations: list[Segmentation]) -> list[FloatArray]:
        if not callable(self.func):
            raise InvalidParameter(f"func must be a function of an image; got {self.func!r}.")
        statistics = self._check_statistics()
        function = FunctionIdentity(self.memory, (self.func, self.kw_args))
        maps = ResultCache(self.memory, "feature_maps", function.digest, self.channel_axis)
        tables = ResultCache(
            self.memory, "pooled", function.digest, self.channel_axis, statistics, is_shared=True
        )

        def compute_rows(segmentation: Segmentation) -> tuple[FloatArray, FileDigests]:
            source = get_source(segmentation)  # Other segments of the image have the same map.
            values, files = maps.get_result(
                partial(function.call, partial(self._compute_feature_map, segmentation)),
                [
                    getattr(source, name)
                    for name in ImageContainer.__dataclass_fields__
                    if name != "sample"
                ],
                segmentation.shape,
                is_valid=function.is_current,
                is_exclusive=True,
            )
            labels, count = segmentation.labels, segmentation.n_segments
            rows = [pool_feature_map(labels, count, values, name) for name in statistics]
            return np.hstack(rows), files

        def get_rows(segmentation: Segmentation) -> FloatArray:
            compute = partial(compute_rows, segmentation)
            return tables.get_result(compute, segmentation, is_valid=function.is_current)[0]

        try:
            return map_images(get_rows, segmentations, n_jobs=self.n_jobs, verbose=self.verbose)
        finally:
            function.store_alias()

    def _fit_attributes(self, segmentations: list[Segmentation], table: FloatArray) -> None:
        self.calibration_ = fit_calibration(segmentations, BAND_PROPERTIES + SIZE_PROPERTIES)
        statistics = self._check_statistics()
        channels = range(table.shape[1] // len(statistics))
        names = [f"pooled_{i}_{statistic}" for statistic in statistics for i in channels]
        self.feature_names_: ObjectArray = np.array(names, dtype=object)

    def _join_tables(self, tables: list[FloatArray]) -> Any:
        for position, table in enumerate(tables):
            if table.shape[1] != len(self.feature_names_):
                raise ValueError(
                    f"func gives {table.shape[1]} columns for the image at position {position}, "
                    f"but {len(self.feature_names_)} for the first image in fit."
                )
        return format_table(self, np.concatenate(tables), list(map(len, tables)))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the number of channels, by calling `func` on the first image.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        segmentations = as_segmentations(X)
        self._fit_attributes(segmentations, *self._compute_tables(segmentations[:1]))
        return self

    def transform(self, X: Any) -> Any:
        """Compute the table.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.

        Returns
        -------
        ndarray or DataFrame of shape (n_superpixels, n_channels * n_statistics)

        Raises
        ------
        ValueError
            If the output of `func` does not cover an image, or has other channels than in `fit`.
        """
        check_is_fitted(self, "feature_names_")
        segmentations = as_segmentations(X)
        map_with_positions(partial(check_calibration, self.calibration_), 0, segmentations)
        return self._join_tables(self._compute_tables(segmentations))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return ``fit(X).transform(X)``, calling `func` once for each image.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : None
            Ignored.

        Returns
        -------
        ndarray or DataFrame of shape (n_superpixels, n_channels * n_statistics)
        """
        check_next_step(self, y)
        tables = self._compute_tables(segmentations := as_segmentations(X))
        self._fit_attributes(segmentations, tables[0])
        return self._join_tables(tables)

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
