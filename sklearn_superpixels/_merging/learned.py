"""The recommended pipeline for learned superpixels."""

from typing import Any

from sklearn.pipeline import Pipeline, make_pipeline

from .._io.axes import ChannelAxis
from .._segmentation.cas_segmenter import CASSegmenter
from .._utils.validation import check_int
from .merger import RegionMerger
from .network import MergeNetwork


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
