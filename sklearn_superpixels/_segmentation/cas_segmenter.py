"""The estimator of CAS."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.containers import set_public_module
from .._engine import SegmentationSettings
from .._io.axes import ChannelAxis
from .base import Segmenter, get_settings
from .cas import check_weights, make_cas_settings
from .run import ImageResult


@set_public_module
class CASSegmenter(Segmenter):
    """Content-adaptive superpixels (CAS) for batches of images.

    A raw image gets the paper's features: CIELAB or its bands, contour and texture. A
    `FeatureImage` is used as given, with a weight for each of its channels.

    Parameters
    ----------
    n_segments : int, default=400
        The exact number of connected segments. The count differs, with a warning, only if the
        data has fewer pixels or many separate islands. Islands below the mean segment size take
        at most a quarter of `n_segments`, and any more are added to it.
    segment_size : float, optional
        The mean area or volume of a segment, in the units of `spacing`, or else in pixels. If
        given, it determines `n_segments` for each image.
    min_size : float, optional
        The smallest area or volume of a segment that is not a whole island, in the same units.
    max_size : float, optional
        The largest area or volume of a segment, in the same units.
    compactness : float, default=0.06
        A factor on the spatial term, without units. Higher gives rounder, more regular segments.
    weights : {"adaptive", "shared", "uniform"} or mapping, default="adaptive"
        "adaptive" fits the feature weights to each image. "shared" learns one set in `fit`,
        which for a single image is the same. "uniform" keeps them equal (the paper's DCAS). A
        mapping fixes them by name; an omitted channel gets 0, and "spatial" gets the mean.
    beta : float, default=7.0
        The power, above 1, to which weights are raised in the distance.
    normalize : bool, default=True
        Divide each feature by its range in the distance, not only when computing its weight.
    smoothness : float, default=1.2
        The penalty on irregular outlines during boundary refinement.
    n_sweeps : int, default=1
        The number of boundary refinement passes at each resolution. 0 disables all smoothing.
    max_iter : int, default=3
        The number of clustering iterations. There is no early stopping.
    oversampling : float, default=4.0
        The number of seeds per segment. Merging removes the surplus in homogeneous areas. With
        `approximate`, small segments get fewer seeds.
    merge : {"ward", "smallest"}, default="ward"
        The order in which components merge down to `n_segments`: by a form of Ward's cost that
        includes the edge along the border, or smallest first into the most similar neighbor, as in
        the papers.
    approximate : bool, default=True
        Cluster on blocks of up to 4x4 pixels, among the nearest seeds only, and start merging on
        blocks. The last refinement and merges are at full resolution either way.
    sigma : float or sequence of float, default=0.0
        The standard deviation, in pixels, of a Gaussian that smooths the channels first. A
        sequence has one for each spatial axis; a scalar is reduced along axes of coarser `spacing`.
        With 0, only sparse counts are smoothed, by their measured noise; with ``(0, 0)``, nothing.
    channel_axis : "auto", int, str or None, default="auto"
        The axis of the channels, or None for a gray volume. A string names a DataArray's dimension.
        "auto" follows a file's tags, takes an array's last axis of length up to 4 as channels, and
        rejects other 3-D and 4-D shapes. A 2-D array is always gray.
    convert2lab : bool, default=True
        Interpret three channels as sRGB and ignore a constant alpha. False keeps plain bands, as
        does a file whose tags state them.
    value_range : (low, high) or array of shape (n_bands, 2), optional
        The values of black and white, beyond which values are clipped, as in a display window. By
        default each image's minimum and maximum, excluding outliers, which are compressed.
    spacing : sequence of float or "metadata", optional
        The size of a pixel along each spatial axis. "metadata" reads it from a GeoTIFF, OME-TIFF or
        ImageJ file, or from a DataArray.
    init : array of shape (n_segments, ndim) or Segmentation, optional
        Positions of seeds, whose indices the segments take where possible, or the result for the
        previous frame of a video, whose labels follow the scene. Their number replaces
        `n_segments` and `segment_size`.
    memory : str, path or joblib.Memory, optional
        A directory in which to :doc:`cache </search>` each image's result.
    n_jobs : int, optional
        The number of joblib jobs for a batch, or of threads for a single large image. The labels
        do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    weights_ : ndarray of shape (n_weights,)
        The mean of `image_weights_`, scaled to sum to 1.
    weight_names_ : ndarray of shape (n_weights,)
        The channel names, then "spatial".
    image_weights_ : ndarray of shape (n_images, n_weights)
        The weights of each training image; 0 for an absent or constant channel.
    cluster_centers_ : list of ndarray of shape (n_segments, ndim)
        The mean position of each segment of each training image.
    n_iter_ : int
        The largest number of clustering iterations on an image.

    See Also
    --------
    cas : The same method for one image.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn_superpixels import CASSegmenter
    >>> segmenter = CASSegmenter(n_segments=200)
    >>> segmenter.fit_transform(load_sample_images().images)[0]
    Segmentation(shape=(427, 640), n_segments=200)
    >>> segmenter.weight_names_.tolist()
    ['L', 'a', 'b', 'contour', 'texture', 'spatial']
    """

    def __init__(
        self,
        n_segments: int = 400,
        *,
        segment_size: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        compactness: float = 0.06,
        weights: str | Mapping[str, float] = "adaptive",
        beta: float = 7.0,
        normalize: bool = True,
        smoothness: float = 1.2,
        n_sweeps: int = 1,
        max_iter: int = 3,
        oversampling: float = 4.0,
        merge: str = "ward",
        approximate: bool = True,
        sigma: float | Sequence[float] = 0.0,
        channel_axis: ChannelAxis = "auto",
        convert2lab: bool = True,
        value_range: ArrayLike | None = None,
        spacing: ArrayLike | None = None,
        init: Any = None,
        memory: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_segments = n_segments
        self.segment_size = segment_size
        self.min_size = min_size
        self.max_size = max_size
        self.compactness = compactness
        self.weights = weights
        self.beta = beta
        self.normalize = normalize
        self.smoothness = smoothness
        self.n_sweeps = n_sweeps
        self.max_iter = max_iter
        self.oversampling = oversampling
        self.merge = merge
        self.approximate = approximate
        self.sigma = sigma
        self.channel_axis = channel_axis
        self.convert2lab = convert2lab
        self.value_range = value_range
        self.spacing = spacing
        self.init = init
        self.memory = memory
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _make_settings(self, fitted: bool = False) -> SegmentationSettings:
        settings = make_cas_settings(vars(self))
        if not (fitted and settings.weights is None and self.weights == "shared"):
            return settings
        weights = dict(zip(self.weight_names_, self.weights_.tolist(), strict=True))
        return settings._replace(weights=weights, adapt_weights=False)

    def _fit(self, images: list[Any], keep_results: bool) -> list[ImageResult]:
        if check_weights(self.weights) is not None or self.weights != "shared":
            return super()._fit(images, keep_results)
        super()._fit(images, keep_results=False)
        kept, self.cluster_centers_ = [], []
        for each in self._segment(get_settings(self), images, keep_results):
            self.cluster_centers_.append(np.asarray(each.result.centers))
            kept += [each] if keep_results else []
        return kept
