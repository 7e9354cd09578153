"""The region adjacency graph."""

from typing import Any

from scipy import sparse

from ._core.segmentation import as_segmentation, make_region_map

__all__ = ["adjacency"]


def adjacency(seg: Any) -> sparse.csr_array:
    """Compute the length of the border between each pair of segments.

    Parameters
    ----------
    seg : Segmentation or label map
        A bare label map is first renumbered from 0, in ascending order.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_segments, n_segments)
        Symmetric, with an empty diagonal. Borders are counted in pixel sides (voxel faces), or
        in the units of `spacing` if the segmentation has one. It suits
        ``AgglomerativeClustering(connectivity=...)``, and ``np.vstack(graph.nonzero())`` is a
        graph network's edge list.

    Raises
    ------
    TypeError
        If `seg` is a batch of segmentations.

    Examples
    --------
    >>> from sklearn_superpixels.graph import adjacency
    >>> adjacency([[0, 0, 1], [2, 2, 1]]).toarray()
    array([[0., 1., 2.],
           [1., 0., 1.],
           [2., 1., 0.]])
    """
    return make_region_map(as_segmentation(seg)).adjacency
