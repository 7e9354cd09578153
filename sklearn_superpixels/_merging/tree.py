"""Nested segmentations."""

import warnings
from dataclasses import dataclass

import numpy as np

from .._core.containers import set_public_module
from .._core.persistence import VersionedState
from .._core.segmentation import Segmentation, join_segments
from .._engine import (
    compute_label_mapping,
)
from .._utils.arrays import FloatArray, IndexArray, LabelArray
from .._utils.validation import InvalidParameter, check_int, check_real


def make_merge_warning(expected: int, count: int) -> str | None:
    if count == expected:
        return None
    cause = "segments to start from" if count < expected else "groups of segments that do not touch"
    return f"n_segments={expected}, but there are {count} {cause}; each is a segment."


@set_public_module
@dataclass(frozen=True, eq=False, repr=False)
class MergeTree(VersionedState):
    """The order in which the segments of one image merge, from `RegionMerger.merge_trees`.

    Attributes
    ----------
    leaves : Segmentation
        The segments before any merge.
    areas : ndarray of shape (leaves.n_segments,)
        The pixel count of each leaf.
    merges : ndarray of shape (n_merges, 2)
        In order, the leaves that represent the absorbed and the surviving region.
    costs : ndarray of shape (n_merges,)
        The cost of each merge.
    is_monotone : bool
        Whether the merger had a `distance_threshold`, so that `costs` are the sorted heights.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn_superpixels import CASSegmenter, RegionMerger
    >>> fine = CASSegmenter(1000).fit_transform(load_sample_images().images)
    >>> tree = RegionMerger().fit(fine).merge_trees(fine)[0]
    >>> tree.linkage.shape, tree.cut(50)
    ((999, 4), Segmentation(shape=(427, 640), n_segments=50))
    """

    leaves: Segmentation
    areas: FloatArray
    merges: LabelArray
    costs: FloatArray
    is_monotone: bool = False

    def __repr__(self) -> str:
        return f"MergeTree(shape={self.leaves.shape}, n_leaves={self.leaves.n_segments})"

    def _compute_mapping(self, n_merges: int) -> tuple[LabelArray, IndexArray]:
        merges = np.array(self.merges[:n_merges], np.int32)
        label_mapping, survivors = compute_label_mapping(merges, self.leaves.n_segments)
        return label_mapping, survivors

    @property
    def linkage(self) -> FloatArray:
        """The tree in the format of `scipy.cluster.hierarchy`, of shape (n_leaves - 1, 4).

        Leaf i is label i. Heights are in the unit of `distance_threshold` if the merger had one,
        and otherwise the cumulative cost. Groups that do not touch are joined last, in the former
        case at the largest float32.
        """
        count, roots = self.leaves.n_segments, self._compute_mapping(len(self.merges))[1].tolist()
        joins = self.merges.tolist() + [[root, roots[0]] for root in roots[1:]]
        nodes, sizes, linkage = list(range(count)), [1] * count, np.empty((len(joins), 4))
        for row, (absorbed, survivor) in enumerate(joins):
            sizes[survivor] += sizes[absorbed]
            linkage[row] = *sorted((nodes[absorbed], nodes[survivor])), 0, sizes[survivor]
            nodes[survivor] = count + row
        linkage[:, 2] = self._compute_heights()
        return linkage

    def _compute_heights(self) -> FloatArray:
        padding = (0, max(self.leaves.n_segments - 1, 0) - len(self.costs))
        if self.is_monotone:
            return np.pad(self.costs, padding, constant_values=float(np.finfo(np.float32).max))
        total_cost = self.costs.sum(dtype=np.float64) or 1.0
        steps = np.pad(self.costs.astype(np.float64), padding, constant_values=total_cost)
        return np.cumsum(steps + 1e-12 * total_cost)

    def cut(
        self, n_segments: int | None = None, *, distance_threshold: float | None = None
    ) -> Segmentation:
        """Return the segmentation at a count or at a height, by relabeling. All cuts are nested.

        Parameters
        ----------
        n_segments : int, optional
            The number of segments.
        distance_threshold : float, optional
            In place of `n_segments`: the largest height of `linkage` that is merged.

        Returns
        -------
        Segmentation
            Each segment is a union of leaves.
        """
        if (n_segments is None) == (distance_threshold is None):
            raise InvalidParameter(
                "Pass exactly one of n_segments and distance_threshold; got "
                f"{n_segments!r} and {distance_threshold!r}."
            )
        if n_segments is None:
            threshold = check_real(distance_threshold, "distance_threshold", 0)
            n_merges = np.count_nonzero(self._compute_heights() <= threshold)
            return self._cut(self.leaves.n_segments - int(n_merges))[0]
        segmentation, _ = self._cut(check_int(n_segments, "n_segments", 1))
        if segmentation.n_segments and (
            message := make_merge_warning(n_segments, segmentation.n_segments)
        ):
            warnings.warn(message, stacklevel=2)
        return segmentation

    def _cut(self, n_segments: int) -> tuple[Segmentation, LabelArray]:
        """Return the cut, and the label of each leaf in it."""
        label_mapping, _ = self._compute_mapping(max(self.leaves.n_segments - n_segments, 0))
        return join_segments(self.leaves, label_mapping, self.areas), label_mapping
