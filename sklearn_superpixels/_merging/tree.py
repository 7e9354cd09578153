"""Nested segmentations."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from .._core.containers import Segmentation, set_public_module
from .._core.persistence import VersionedState
from .._engine import (
    compute_label_mapping,
)
from .._utils.arrays import FloatArray, IndexArray, LabelArray
from .._utils.validation import check_int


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

    def __repr__(self) -> str:
        return f"MergeTree(shape={self.leaves.shape}, n_leaves={self.leaves.n_segments})"

    def _compute_mapping(self, n_merges: int) -> tuple[LabelArray, IndexArray]:
        merges = np.array(self.merges[:n_merges], np.int32)
        label_mapping, survivors = compute_label_mapping(merges, self.leaves.n_segments)
        return label_mapping, survivors

    @property
    def linkage(self) -> FloatArray:
        """The tree in the format of `scipy.cluster.hierarchy`, of shape (n_leaves - 1, 4).

        Leaf i is label i. A height is the cumulative cost, made strictly increasing. Groups
        that do not touch are joined last.
        """
        count, roots = self.leaves.n_segments, self._compute_mapping(len(self.merges))[1].tolist()
        joins = self.merges.tolist() + [[root, roots[0]] for root in roots[1:]]
        nodes, sizes, linkage = list(range(count)), [1] * count, np.empty((len(joins), 4))
        for row, (absorbed, survivor) in enumerate(joins):
            sizes[survivor] += sizes[absorbed]
            linkage[row] = *sorted((nodes[absorbed], nodes[survivor])), 0, sizes[survivor]
            nodes[survivor] = count + row
        total_cost = self.costs.sum(dtype=np.float64) or 1.0
        steps = np.concatenate([self.costs, np.full(len(joins) - len(self.costs), total_cost)])
        linkage[:, 2] = np.cumsum(steps + 1e-12 * total_cost)
        return linkage

    def cut(self, n_segments: int) -> Segmentation:
        """Return the segmentation with `n_segments`, by relabeling. All cuts are nested.

        Parameters
        ----------
        n_segments : int
            The number of segments.

        Returns
        -------
        Segmentation
            Each segment is a union of leaves.
        """
        segmentation, _ = self._cut(check_int(n_segments, "n_segments", 1))
        if segmentation.n_segments and (
            message := make_merge_warning(n_segments, segmentation.n_segments)
        ):
            warnings.warn(message, stacklevel=2)
        return segmentation

    def _cut(self, n_segments: int) -> tuple[Segmentation, LabelArray]:
        """Return the cut, and the label of each leaf in it."""
        leaves = self.leaves
        label_mapping, survivors = self._compute_mapping(max(leaves.n_segments - n_segments, 0))
        sums = [
            np.bincount(label_mapping, self.areas * coordinates) for coordinates in leaves.centers.T
        ]
        centers = np.transpose(sums / np.bincount(label_mapping, self.areas))
        labels = np.asarray(leaves.paint(label_mapping), np.int32)
        return replace(
            leaves, labels=labels, n_segments=len(survivors), centers=centers
        ), label_mapping
