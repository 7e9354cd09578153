"""The base class of the segmenters."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._core.batch import as_batch, as_targets
from .._core.calibration import Calibrated, check_calibration, fit_calibration
from .._core.estimators import ImageStep, average_scores, unwrap_frozen
from .._core.result_cache import ResultCache
from .._core.segmentation import Segmentation
from .._engine import SegmentationSettings
from .._io.axes import ChannelAxis
from .._utils.arrays import FloatArray, ObjectArray
from .._utils.parallel import map_chunks
from ..metrics import compute_accuracy, score_batch
from .run import ImageResult, make_segmentation, segment_chunk


class Segmenter(Calibrated, ImageStep):
    """An estimator that runs the engine on each image of a batch."""

    channel_axis: ChannelAxis
    value_range: Any
    memory: Any
    n_jobs: int | None
    verbose: bool

    def _make_settings(self, fitted: bool = False) -> SegmentationSettings:
        """Return the validated parameters of `fit`, or those of `transform` if `fitted`."""
        raise NotImplementedError

    def _segment(
        self,
        settings: SegmentationSettings,
        images: list[Any],
        keep_labels: bool,
        fitted: bool = False,
    ) -> Iterable[ImageResult]:
        cache = ResultCache(self.memory, "segmentations", settings, is_shared=True)
        function = partial(segment_chunk, settings, cache, len(images), keep_labels)
        for each in map_chunks(function, images, n_jobs=self.n_jobs, verbose=self.verbose):
            if fitted:
                check_calibration(self.calibration_, each.metadata)
            if each.warning:
                warnings.warn(each.warning, stacklevel=2)
            yield each

    def _set_fitted_attributes(self, results: Iterable[ImageResult]) -> None:
        """Summarize `results` without retaining their labels."""
        summaries = ((r.centers, r.weights, r.weight_names, r.n_iter, m) for r, _, m, *_ in results)
        centers, weights, names, iteration_counts, metadata = zip(*summaries, strict=True)
        is_shared = isinstance(mode := getattr(self, "weights", None), str) and mode == "shared"
        self.calibration_ = fit_calibration(metadata, ["band_names"] if is_shared else [])
        name_sets = sorted(dict.fromkeys(names), key=len, reverse=True)
        columns = [*dict.fromkeys(name for each in name_sets for name in each[:-1]), "spatial"]
        table = np.zeros((len(weights), len(columns)))
        for name_set in name_sets:
            rows = [row for row, row_names in enumerate(names) if row_names == name_set]
            table[np.ix_(rows, [*map(columns.index, name_set)])] = [weights[row] for row in rows]
        # Images in which a feature is absent or constant do not count toward its mean.
        means = table.sum(axis=0) / np.maximum(np.count_nonzero(table, axis=0), 1)
        self.weight_names_: ObjectArray = np.array(columns, dtype=object)
        self.image_weights_: FloatArray = table
        self.weights_: FloatArray = means / means.sum()
        self.cluster_centers_: list[FloatArray] = list(centers)
        self.n_iter_ = max(iteration_counts)

    def _fit(self, images: list[Any], keep_results: bool) -> list[ImageResult]:
        """Fit, and return the results that `transform` would give if `keep_results`."""
        results = self._segment(self._make_settings(), images, keep_results)
        kept = list(results) if keep_results else []
        self._set_fitted_attributes(kept or results)
        return kept

    def _make_segmentations(
        self, images: list[Any], results: Iterable[ImageResult]
    ) -> list[Segmentation]:
        return list(
            map(
                partial(make_segmentation, self.channel_axis, self.value_range),
                images,
                results,
                strict=True,
            )
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Segment a batch, and store its weights and centers.

        Parameters
        ----------
        X : sequence of images
            Arrays, paths, Pillow images or `FeatureImage` objects of any sizes, or a 4-D array.
            No-data is NaN or masked.
        y : ignored
            Accepted for compatibility with pipelines.

        Returns
        -------
        self
            The fitted segmenter.
        """
        self._fit(as_batch(X, self.channel_axis), keep_results=False)
        return self

    def transform(self, X: Any) -> list[Segmentation]:
        """Segment a batch. No result depends on the other images or on `n_jobs`.

        Parameters
        ----------
        X : sequence of images
            As for `fit`.

        Returns
        -------
        list of Segmentation
            One for each image.
        """
        check_is_fitted(self, "weights_")
        images = as_batch(X, self.channel_axis)
        return self._make_segmentations(
            images, self._segment(get_settings(self), images, keep_labels=True, fitted=True)
        )

    def fit_transform(self, X: Any, y: Any = None) -> list[Segmentation]:
        """Return ``fit(X).transform(X)``, without segmenting twice.

        Parameters
        ----------
        X : sequence of images
            As for `fit`.
        y : ignored
            Accepted for compatibility with pipelines.

        Returns
        -------
        list of Segmentation
            One for each image.
        """
        images = as_batch(X, self.channel_axis)
        return self._make_segmentations(images, self._fit(images, keep_results=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the mean achievable segmentation accuracy (ASA) over a batch.

        ASA increases with `n_segments`, so a search over it always selects the largest. Fix
        `n_segments`, or score a classifier after this step.

        Parameters
        ----------
        X : sequence
            As for `transform`.
        y : sequence
            For each image a label map or its path, or several. Unlabeled pixels are masked, or
            have the value -1.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image in the mean.

        Returns
        -------
        float
            From 0 to 1; higher is better.
        """
        images = as_batch(X, self.channel_axis)
        scores = score_batch(
            compute_accuracy, as_targets(y, len(images)), self.transform(images), -1
        )
        return average_scores(scores, sample_weight)


def get_settings(segmenter: Any) -> SegmentationSettings:
    """Return a segmenter's validated settings, with the fitted weights if they are "shared"."""
    unwrapped: Segmenter = unwrap_frozen(segmenter)
    return unwrapped._make_settings(fitted=hasattr(unwrapped, "weights_"))
