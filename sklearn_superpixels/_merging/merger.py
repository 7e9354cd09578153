"""The estimator that merges segments, and the recommended learned pipeline."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import check_is_fitted

from .._core.batch import as_targets
from .._core.calibration import SIZE_PROPERTIES, Calibrated, check_calibration, fit_calibration
from .._core.containers import Segmentation, as_segmentations, make_region_map, set_public_module
from .._core.estimators import ImageStep, unwrap_frozen
from .._core.targets import check_signed_binary
from .._engine import (
    MergeContext,
    RegionGraph,
    RunLengthLabels,
    has_small_regions,
    merge_in_steps,
)
from .._io.axes import ChannelAxis
from .._io.masks import as_ground_truths
from .._segmentation.base import ASAScoreMixin
from .._segmentation.cas_segmenter import CASSegmenter
from .._segmentation.parameters import check_area
from .._segmentation.sizes import compute_bounds, enforce_sizes
from .._utils.arrays import ClassArray, FloatArray, LabelArray
from .._utils.parallel import map_images
from .._utils.validation import InvalidParameter, check_int, check_real
from .context import make_merge_context, refine_merged
from .edge_features import (
    LEARNED_MERGE_FRACTION,
    collect_examples,
    compute_learned_costs,
    make_feature_graph,
)
from .network import MergeNetwork
from .tree import MergeTree, make_merge_warning

TRAINING_VALUES = 40_000_000  # Rows times columns: 160 MB for any number of images.


class _Examples(NamedTuple):
    """The training data from one image."""

    classes: set[Any]
    channel_names: tuple[str, ...]
    rows: FloatArray
    differences: FloatArray


def _list_classes(ground_truth: ClassArray) -> list[Any]:
    return [value for value in np.unique(np.ma.compressed(ground_truth)).tolist() if value == value]


def _can_merge(leaves: Segmentation) -> bool:
    return leaves.n_segments > 1 and len(make_region_map(leaves).edges.pairs) > 0


@set_public_module
class RegionMerger(ASAScoreMixin, Calibrated, ImageStep):
    """Merge neighboring segments down to a count, in an order that can be learned from masks.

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
    min_size : float, optional
        The smallest area or volume of a segment that is not a whole island, in the units of the
        segmentation's `spacing`, or else in pixels. The count stays exact.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `y`. None ignores no value.
    n_sweeps : int, default=3
        The number of boundary refinement passes. With 0, the result is nested in the input.
    smoothness : float, default=2.0
        The penalty on irregular outlines in those passes.
    n_jobs : int, optional
        The number of images processed in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    regressor_ : regressor or None
        The fitted clone of `regressor`.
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
        min_size: float | None = None,
        ignore_label: Any = -1,
        n_sweeps: int = 3,
        smoothness: float = 2.0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_segments = n_segments
        self.regressor = regressor
        self.min_size = min_size
        self.ignore_label = ignore_label
        self.n_sweeps = n_sweeps
        self.smoothness = smoothness
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        super()._migrate_state(state, version)
        state.pop("mask_digests_", None)

    def _check_parameters(self) -> None:
        check_int(self.n_segments, "n_segments", 1)
        check_area(self.min_size, "min_size")
        check_int(self.n_sweeps, "n_sweeps", 0)
        check_real(self.smoothness, "smoothness", 0, 1e6)

    def _collect_examples(self, n_values: float, leaves: Segmentation, target: Any) -> _Examples:
        ground_truths = as_ground_truths(target, leaves)
        classes = {*_list_classes(truth) for truth in ground_truths}
        if not _can_merge(leaves):
            return _Examples(classes, (), np.empty(0), np.empty(0))
        context = make_merge_context(leaves, self.n_segments, learned=True)
        examples = collect_examples(context, leaves, ground_truths, self.ignore_label, n_values)
        return _Examples(classes, context.names, *examples)

    def _make_training_set(
        self, segmentations: list[Segmentation], targets: list[Any]
    ) -> tuple[Any, FloatArray, FloatArray]:
        function = partial(self._collect_examples, TRAINING_VALUES / len(segmentations))
        results = map_images(
            function, segmentations, targets, n_jobs=self.n_jobs, verbose=self.verbose
        )
        check_signed_binary({*each.classes for each in results}, self.ignore_label)
        examples = [each for each in results if len(each.differences)]
        if not examples:
            raise ValueError(
                f"y labels no two neighboring segments (ignore_label is {self.ignore_label!r}), "
                "so there is nothing to learn from."
            )
        _, names, rows, differences = zip(*examples, strict=True)
        if len(set(names)) > 1:
            raise ValueError(f"All images need the same channels; got {sorted(set(names))}.")
        return names[0], np.concatenate(rows), np.concatenate(differences)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the regressor, if there is one.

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
        if regressor is not None and not hasattr(regressor, "predict"):
            raise InvalidParameter(f"regressor must be a regressor; got {regressor!r}.")
        if regressor is not None and unwrap_frozen(regressor) is regressor:
            targets = as_targets(y, len(segmentations))
            names, rows, differences = self._make_training_set(segmentations, targets)
            regressor = clone(regressor).fit(rows, differences)
        properties = ("band_names", *SIZE_PROPERTIES) if names else ()  # Values are rescaled.
        self.calibration_ = fit_calibration(segmentations, properties)
        self.regressor_, self.channel_names_ = regressor, names
        return self

    def _make_graph(self, leaves: Segmentation) -> tuple[RegionGraph, Any]:
        """Return the graph of `leaves`, and its cost function; None is the engine's own."""
        names, is_learned = self.channel_names_, self.regressor_ is not None
        convert2lab = None if names is None else names[0] == "L"
        context = make_merge_context(leaves, self.n_segments, is_learned, convert2lab)
        if not is_learned or len(context.regions.edges.pairs) == 0:
            return RegionGraph(context), None
        if names not in (None, context.names):
            raise ValueError(f"The channels are {context.names}, but fit saw {names}.")
        return make_feature_graph(context, leaves), partial(compute_learned_costs, self.regressor_)

    def _build_tree(
        self, leaves: Segmentation, is_tree: bool
    ) -> tuple[MergeTree, MergeContext | None]:
        """Merge down to `n_segments`, or completely if `is_tree`."""
        self._check_parameters()
        check_calibration(self.calibration_, leaves)
        n_segments = 1 if is_tree else self.n_segments
        min_area = compute_bounds(self.min_size, None, leaves.spacing).min_area
        if leaves.n_segments <= (n_segments if min_area <= 1 else 1):
            areas = make_region_map(leaves).areas
            return MergeTree(leaves, areas, np.empty((0, 2), np.int32), np.empty(0)), None
        (graph, compute_costs), steps = self._make_graph(leaves), []
        if min_area > 1:
            step_costs = compute_costs or RegionGraph.compute_ward_costs
            steps.append(merge_in_steps(graph, self.n_segments, min_area, step_costs))
            if (is_tree or not self.n_sweeps) and has_small_regions(graph, min_area):
                raise InvalidParameter(
                    f"min_size={self.min_size:g} ({min_area} pixels) cannot be reached by merging "
                    f"{leaves.n_segments} segments to n_segments={self.n_segments}. Lower min_size "
                    "or n_segments, or let transform move borders with n_sweeps of 1 or more."
                )
        learned_options = (compute_costs, LEARNED_MERGE_FRACTION) if compute_costs else ()
        steps.append(graph.merge(n_segments, *learned_options))
        merges, costs = map(np.concatenate, zip(*steps, strict=True))
        return MergeTree(leaves, graph.context.regions.areas.copy(), merges, costs), graph.context

    def _merge(self, leaves: Segmentation) -> tuple[LabelArray, int, FloatArray]:
        tree, context = self._build_tree(leaves, is_tree=False)
        merged, leaf_labels = tree._cut(self.n_segments)
        if context is not None and self.n_sweeps:
            if len(tree.merges):
                options = int(self.n_sweeps), float(self.smoothness)
                merged = refine_merged(context, leaves, merged, leaf_labels, *options)
            bounds = compute_bounds(self.min_size, None, leaves.spacing)
            labels = enforce_sizes(merged.labels, merged.n_segments, bounds, self)
            if labels is not merged.labels:
                return labels, merged.n_segments, RunLengthLabels(labels, merged.n_segments).centers
        return merged.labels, merged.n_segments, merged.centers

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
        check_is_fitted(self, "regressor_")
        segmentations, merged = as_segmentations(X), []
        results = map_images(self._merge, segmentations, n_jobs=self.n_jobs, verbose=self.verbose)
        for leaves, (labels, count, centers) in zip(segmentations, results, strict=True):
            if count and (message := make_merge_warning(self.n_segments, count)):
                warnings.warn(message, stacklevel=2)
            merged.append(replace(leaves, labels=labels, n_segments=count, centers=centers))
        return merged

    def _build_full_tree(self, leaves: Segmentation) -> MergeTree:
        return self._build_tree(leaves, is_tree=True)[0]

    def merge_trees(self, X: Any) -> list[MergeTree]:
        """Merge each image's segments completely, to get every count from one run.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The segments to merge.

        Returns
        -------
        list of MergeTree
            ``tree.cut(n_segments)`` is what `transform` gives with ``n_sweeps=0``. `min_size`
            holds for that cut and all coarser ones.
        """
        check_is_fitted(self, "regressor_")
        return map_images(
            self._build_full_tree, as_segmentations(X), n_jobs=self.n_jobs, verbose=self.verbose
        )


def make_learned_segmenter(
    n_segments: int = 400,
    *,
    ignore_label: Any = -1,
    channel_axis: ChannelAxis = "auto",
    spacing: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Pipeline:
    """Make superpixels that learn which borders matter from ``fit(images, masks)``.

    Parameters
    ----------
    n_segments : int, default=400
        The final number of segments.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in the masks. None ignores no value.
    channel_axis : "auto", int or None, default="auto"
        The axis of the channels, as for `cas`.
    spacing : sequence of float or "metadata", optional
        The size of a pixel along each spatial axis, as for `cas`.
    n_jobs : int, optional
        The number of images processed in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    sklearn.pipeline.Pipeline
        The step "cassegmenter" makes up to six times the segments, and "regionmerger" merges
        them by a `MergeNetwork`.

    Examples
    --------
    >>> from sklearn_superpixels import datasets, make_learned_segmenter
    >>> images, masks = datasets.make_scenes(6, random_state=0)
    >>> segmenter = make_learned_segmenter(30).fit(images[:4], masks[:4])
    >>> segmenter.score(images[4:], masks[4:]) > 0.98
    True
    """
    n_segments = check_int(n_segments, "n_segments", 1)
    n_fine = min(max(6 * n_segments, 200), 2 * n_segments + 1600)
    jobs: dict[str, Any] = {"n_jobs": n_jobs, "verbose": verbose}
    return make_pipeline(
        CASSegmenter(
            n_fine,
            oversampling=2.0,
            channel_axis=channel_axis,
            spacing=spacing,
            **jobs,
        ),
        RegionMerger(n_segments, MergeNetwork(), ignore_label=ignore_label, smoothness=3.0, **jobs),
    )
