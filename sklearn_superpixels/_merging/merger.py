"""The estimator that merges segments, to a count or into objects."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .._core.batch import as_targets
from .._core.calibration import SIZE_PROPERTIES, Calibrated, check_calibration, fit_calibration
from .._core.containers import set_public_module
from .._core.estimators import ImageStep, average_scores, unwrap_frozen
from .._core.result_cache import ResultCache, get_state
from .._core.segmentation import Segmentation, as_segmentations
from .._engine import (
    MergeContext,
)
from .._io.masks import as_ground_truths
from .._segmentation.parameters import check_area
from .._segmentation.sizes import compute_bounds
from .._utils.arrays import FloatArray, LabelArray
from .._utils.parallel import map_images
from .._utils.validation import InvalidParameter, check_choice, check_int, check_real
from ..metrics import compute_accuracy, compute_covering, score_batch
from .context import make_merge_context
from .counts import build_count_tree, merge_to_count
from .objects import ObjectGraph, measure_colors
from .tables import compute_table, fit_features
from .thresholds import score_coverings, score_homogeneity, select_threshold
from .training import make_training_set
from .tree import MergeTree, make_merge_warning

_UNCACHED_STATE = (
    "regressor", "features", "features_", "feature_scale_", "distance_threshold",
    "distance_threshold_",
)  # fmt: skip


@set_public_module
class RegionMerger(Calibrated, ImageStep):
    """Merge neighboring segments to a count or into objects, by a cost that can be learned.

    It follows any segmenter, and reads the channels that the segmenter was given.

    Parameters
    ----------
    n_segments : int, default=400
        The exact number of segments. It differs, with a warning, only if there are fewer to
        start from, or more groups that do not touch.
    regressor : scikit-learn regressor, optional
        Learns from `y` how much two regions differ in their classes, from 0 to 1.
        `MergeNetwork` is made for this. Without one, the cost is CAS's and no `y` is needed.
        Nor is it for a `FrozenEstimator`, which is used as it is.
    distance_threshold : float or "auto", optional
        In place of `n_segments`, merge while the :doc:`object cost </objects>` is at most this.
        From 0.1 to 0.5 suits photos. "auto" chooses it in `fit`: for the best covering of the
        connected regions of `y`, or without `y` by the objects' homogeneity and contrast.
    features : transformer, optional
        Makes a table with a row for each segment, as `PooledFeatures` does. The distance between
        two regions' mean rows multiplies their cost.
    min_size : float, optional
        The smallest area or volume of a segment that is not a whole island, in the units of the
        segmentation's `spacing`, or else in pixels. The count stays exact.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `y`. None ignores no value.
    n_sweeps : int, default=3
        The number of boundary refinement passes. With 0, or with `distance_threshold`, the result
        is nested in the input.
    smoothness : float, default=2.0
        The penalty on irregular outlines in those passes.
    memory : str, path or joblib.Memory, optional
        A directory in which to :doc:`cache </search>` each image's result.
    n_jobs : int, optional
        The number of images processed in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    regressor_ : regressor or None
        The fitted clone of `regressor`.
    distance_threshold_ : float or None
        `distance_threshold`, or the value that "auto" chose.
    features_ : transformer or None
        The fitted clone of `features`.
    feature_scale_ : tuple of ndarray, or None
        The mean and the standard deviation by which its columns are standardized.
    channel_names_ : tuple of str, or None
        The channels that the regressor was trained on, if `fit` trained it.
    calibration_ : dict
        The band names and pixel sizes of those images, as for `SuperpixelFeatures`.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_superpixels import CASSegmenter, RegionMerger
    >>> steps = make_pipeline(CASSegmenter(1000), RegionMerger(100))
    >>> steps.fit_transform(load_sample_images().images)[0]
    Segmentation(shape=(427, 640), n_segments=100)
    """

    def __init__(
        self,
        n_segments: int = 400,
        regressor: Any = None,
        *,
        distance_threshold: float | str | None = None,
        features: Any = None,
        min_size: float | None = None,
        ignore_label: Any = -1,
        n_sweeps: int = 3,
        smoothness: float = 2.0,
        memory: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_segments = n_segments
        self.regressor = regressor
        self.distance_threshold = distance_threshold
        self.features = features
        self.min_size = min_size
        self.ignore_label = ignore_label
        self.n_sweeps = n_sweeps
        self.smoothness = smoothness
        self.memory = memory
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        super()._migrate_state(state, version)
        state.pop("mask_digests_", None)
        if "regressor_" in state:
            state.update(distance_threshold_=None, features_=None, feature_scale_=None)

    def _check_parameters(self) -> None:
        check_int(self.n_segments, "n_segments", 1)
        if isinstance(self.distance_threshold, str):
            check_choice(self.distance_threshold, "distance_threshold, unless a number,", ("auto",))
        elif self.distance_threshold is not None:
            check_real(self.distance_threshold, "distance_threshold", 0)
        for name, method in (("regressor", "predict"), ("features", "transform")):
            if (value := getattr(self, name)) is not None and not hasattr(value, method):
                raise InvalidParameter(f"{name} must be an estimator with {method}; got {value!r}.")
        check_area(self.min_size, "min_size")
        check_int(self.n_sweeps, "n_sweeps", 0)
        check_real(self.smoothness, "smoothness", 0, 1e6)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the regressor and the features, and choose a `distance_threshold` of "auto".

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The segments to merge.
        y : sequence, optional
            For each image a label map or its path, or several. Only which pixels share a label
            matters, so classes and instances are both valid.

        Returns
        -------
        self
            The fitted merger.
        """
        self._check_parameters()
        segmentations, names, regressor = as_segmentations(X), None, self.regressor
        jobs: dict[str, Any] = {"n_jobs": self.n_jobs, "verbose": self.verbose}
        if regressor is not None and unwrap_frozen(regressor) is regressor:
            targets = as_targets(y, len(segmentations))
            names, rows, differences = make_training_set(
                segmentations, targets, self._get_count(), self.ignore_label, self.memory, **jobs
            )
            regressor = clone(regressor).fit(rows, differences)
        properties = ("band_names", *SIZE_PROPERTIES) if names else ()  # Values are rescaled.
        self.calibration_ = fit_calibration(segmentations, properties)
        self.regressor_, self.channel_names_ = regressor, names
        self.features_, self.feature_scale_ = fit_features(
            self.features, segmentations, self.memory
        )
        self.distance_threshold_ = self.distance_threshold
        if self.distance_threshold == "auto":
            masks = [None] * len(segmentations) if y is None else as_targets(y, len(segmentations))
            score = partial(self._score_thresholds, self._open_cache("threshold_scores"))
            scores = map_images(score, segmentations, masks, **jobs)
            self.distance_threshold_ = select_threshold(scores)
        return self

    def _check_fitted(self) -> None:
        check_is_fitted(self, "regressor_")
        self._check_parameters()
        if self.distance_threshold == "auto" and self.distance_threshold_ is None:
            raise NotFittedError('distance_threshold="auto" was set after fit. Call fit again.')

    def _get_count(self) -> int | None:
        return self.n_segments if self.distance_threshold is None else None

    def _get_threshold(self) -> Any:
        """Return `distance_threshold`; for "auto" the fitted one, or None if there is none yet."""
        is_auto = self.distance_threshold == "auto"
        return getattr(self, "distance_threshold_", None) if is_auto else self.distance_threshold

    def _open_cache(self, name: str) -> ResultCache:
        """Return a cache whose results depend on no threshold, and on `features` by their table."""
        state = get_state(self, *_UNCACHED_STATE)
        return ResultCache(self.memory, name, state, self.distance_threshold is None)

    def _compute_table(self, leaves: Segmentation) -> FloatArray | None:
        if self.features_ is None or leaves.n_segments < 2:
            return None
        return compute_table(self.features_, self.feature_scale_, leaves)

    def _make_context(self, leaves: Segmentation) -> MergeContext:
        names, is_learned = self.channel_names_, self.regressor_ is not None
        convert2lab = None if names is None else names[0] == "L"
        context = make_merge_context(leaves, self._get_count(), is_learned, convert2lab)
        if names not in (None, context.names) and len(context.regions.edges.pairs):
            raise ValueError(f"The channels are {context.names}, but fit saw {names}.")
        return context

    def _make_objects(self, leaves: Segmentation, table: FloatArray | None) -> ObjectGraph:
        context = self._make_context(leaves)
        min_area = compute_bounds(self.min_size, None, leaves.spacing).min_area
        if self.regressor_ is None or len(context.regions.edges.pairs) == 0:
            objects = ObjectGraph.from_colors(
                measure_colors(context), context.roles, leaves.ndim, min_area
            )
        else:
            objects = ObjectGraph.from_regressor(context, leaves, self.regressor_, min_area)
        return objects if table is None else objects.add_features(table)

    def _score_thresholds(
        self, cache: ResultCache, leaves: Segmentation, target: Any
    ) -> FloatArray | None:
        if leaves.n_segments < 2:
            return None
        truths = None if target is None else as_ground_truths(target, leaves)
        table = self._compute_table(leaves)

        def compute_scores() -> FloatArray:
            objects = self._make_objects(leaves, table)
            if truths is None:
                return score_homogeneity(objects)
            return score_coverings(objects, leaves.labels, truths, self.ignore_label)

        return cache.get_result(compute_scores, leaves, table, truths)

    def _get_tree(
        self, cache: ResultCache, leaves: Segmentation, max_height: float = np.inf
    ) -> MergeTree:
        """Return a tree of at least `max_height`. A cached one is complete, for any threshold."""
        check_calibration(self.calibration_, leaves)
        table, is_monotone = self._compute_table(leaves), self.distance_threshold is not None

        def compute_arrays() -> tuple[Any, ...]:
            if not is_monotone or leaves.n_segments < 2:
                tree = build_count_tree(self, leaves, table, is_tree=True)[0]
                return tree.areas, tree.merges, tree.costs
            objects = self._make_objects(leaves, table)
            return objects.graph.areas, *objects.merge(np.inf if cache.directory else max_height)

        areas, merges, costs = cache.get_result(compute_arrays, leaves, table)
        return MergeTree(leaves, areas, merges, costs, is_monotone)

    def _merge(
        self, cache: ResultCache, leaves: Segmentation
    ) -> tuple[LabelArray, int, FloatArray]:
        if (threshold := self._get_threshold()) is not None:
            objects = self._get_tree(cache, leaves, threshold).cut(distance_threshold=threshold)
            return objects.labels, objects.n_segments, objects.centers
        check_calibration(self.calibration_, leaves)
        table = self._compute_table(leaves)
        return cache.get_result(partial(merge_to_count, self, leaves, table), leaves, table)

    def transform(self, X: Any) -> list[Segmentation]:
        """Merge the segments of each image.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The segments to merge.

        Returns
        -------
        list of Segmentation
            One for each image.
        """
        self._check_fitted()
        segmentations, merged = as_segmentations(X), []
        merge = partial(self._merge, self._open_cache("merges" if self._get_count() else "trees"))
        results = map_images(merge, segmentations, n_jobs=self.n_jobs, verbose=self.verbose)
        for leaves, (labels, count, centers) in zip(segmentations, results, strict=True):
            if (
                count
                and self._get_count()
                and (message := make_merge_warning(self.n_segments, count))
            ):
                warnings.warn(message, stacklevel=2)
            merged.append(replace(leaves, labels=labels, n_segments=count, centers=centers))
        return merged

    def merge_trees(self, X: Any) -> list[MergeTree]:
        """Merge each image's segments completely, to get every scale from one run.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The segments to merge.

        Returns
        -------
        list of MergeTree
            ``tree.cut(n_segments)`` is what `transform` gives with ``n_sweeps=0``, and
            ``tree.cut(distance_threshold=t)`` what it gives with that threshold. `min_size`
            holds for such a cut and all coarser ones.
        """
        self._check_fitted()
        get_tree = partial(self._get_tree, self._open_cache("trees"))
        return map_images(get_tree, as_segmentations(X), n_jobs=self.n_jobs, verbose=self.verbose)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the mean ASA over a batch or, with `distance_threshold`, the mean covering.

        ASA increases with `n_segments`, so a search over that always selects the largest.

        Parameters
        ----------
        X : sequence
            As for `transform`.
        y : sequence
            For each image a label map or its path, or several.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image in the mean.

        Returns
        -------
        float
            From 0 to 1; higher is better.
        """
        merged = self.transform(X)
        score = compute_accuracy if self.distance_threshold is None else compute_covering
        scores = score_batch(score, as_targets(y, len(merged)), merged, self.ignore_label)
        return average_scores(scores, sample_weight)
