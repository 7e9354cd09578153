"""Content-adaptive superpixels (Xiao, Zhou and Gong, IEEE Trans. Image Processing, 2018)."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.containers import public
from .._engine.config import EngineConfig, Grid
from .._engine.kernels.layout import Array
from .._io.files import ChannelAxis
from .._utils.docs import document
from .._utils.validation import InvalidParameter, check_bool, check_choice, check_real
from .base import Segmenter
from .method import PAPER_FEATURES, Method, Result, common_fields, common_policy

CAS_AS_PRINTED = MappingProxyType(
    {
        "compactness": 1.0,
        "normalize": False,
        "sigma": 0.5,
        "max_iter": 10,
        "oversampling": 1.0,
        "approximate": False,
        "n_sweeps": 0,
        "merge": "smallest",
        "value_range": (0, 255),
    }
)

GRAY_GAIN = 0.4  # Contour and texture would outweigh one channel, where they support three.
VOLUME_GAIN = 6.5  # In three dimensions a loose cluster stays connected, and grows into a sponge.

_CAS_PARAMETERS = """\
    compactness : float, default=0.35
        A factor on the spatial term, free of units. Higher gives rounder, more even segments.
    weights : {"adaptive", "shared", "uniform"} or mapping, default="adaptive"
        "adaptive" fits the feature weights to each image. "shared" learns one set in `fit`,
        which on a lone image is the same. "uniform" keeps them equal (the paper's DCAS). A
        mapping fixes them by name; a channel left out gets 0, and "spatial" gets the mean.
    beta : float, default=7.0
        The power, above 1, to which weights are raised in the distance.
    normalize : bool, default=True
        Divide each feature by its range in the distance, not only when weighing it."""


class CASMethod(Method):
    adds_paper_features = True

    def gains(self, names: tuple[str, ...], grid: Grid) -> Array:
        is_gray = sum(name not in PAPER_FEATURES for name in names) == 1
        gains = [GRAY_GAIN if is_gray and name in PAPER_FEATURES else 1.0 for name in names]
        return np.array([*gains, self.compactness * min(grid.thickness**1.5, VOLUME_GAIN)])


def _check_weights(weights: Any) -> dict[str, float] | None:
    if not isinstance(weights, Mapping):
        check_choice(weights, "weights, unless a mapping,", ("adaptive", "shared", "uniform"))
        return None
    if not weights:
        raise InvalidParameter("weights is an empty mapping; name at least one feature.")
    return {name: check_real(value, f"weights[{name!r}]", 0) for name, value in weights.items()}


def _cas_method(params: Mapping[str, Any]) -> CASMethod:
    weights = _check_weights(params["weights"])
    policy = EngineConfig(
        **common_policy(params),
        usual_channels=5,
        adapt=weights is None and params["weights"] != "uniform",
        beta=check_real(params["beta"], "beta", 1, 100, strict=True),
        normalize=check_bool(params["normalize"], "normalize"),
    )
    return CASMethod(policy, weights=weights, **common_fields(params))


@document(own=_CAS_PARAMETERS, smoothness=0.45)
def cas(
    image: Any,
    n_segments: int = 400,
    *,
    compactness: float = 0.35,
    weights: str | Mapping[str, float] = "adaptive",
    beta: float = 7.0,
    normalize: bool = True,
    smoothness: float = 0.45,
    n_sweeps: int = 1,
    max_iter: int = 5,
    oversampling: float = 2.0,
    merge: str = "ward",
    approximate: bool = True,
    sigma: float = 0.0,
    channel_axis: ChannelAxis = "auto",
    convert2lab: bool = True,
    value_range: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    init: Any = None,
    mask: Any = None,
    n_jobs: int | None = None,
) -> Array:
    """Segment one image into content-adaptive superpixels (CAS).

    Pixels are clustered by color, contour, texture and position, and each feature is weighted
    by how well it separates this image. ``cas(image, **CAS_AS_PRINTED)`` is the paper's algorithm.

    Parameters
    ----------
    $image
    $n_segments
    $own
    $engine
    $function

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from sklearn_superpixels import cas
    >>> labels = cas(load_sample_image("flower.jpg"), n_segments=400)
    >>> labels.shape, int(labels.max()) + 1
    ((427, 640), 400)
    """
    return _cas_method(locals()).segment(image, mask, n_jobs)


@public
@document(own=_CAS_PARAMETERS, smoothness=0.45)
class CASSegmenter(Segmenter):
    """Content-adaptive superpixels (CAS) for batches of images.

    A raw image gets the paper's features: CIELAB or its bands, contour and texture. A
    `FeatureImage` is used as given, with a weight for each of its channels.

    Parameters
    ----------
    $n_segments
    $own
    $engine
    $estimator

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
        compactness: float = 0.35,
        weights: str | Mapping[str, float] = "adaptive",
        beta: float = 7.0,
        normalize: bool = True,
        smoothness: float = 0.45,
        n_sweeps: int = 1,
        max_iter: int = 5,
        oversampling: float = 2.0,
        merge: str = "ward",
        approximate: bool = True,
        sigma: float = 0.0,
        channel_axis: ChannelAxis = "auto",
        convert2lab: bool = True,
        value_range: ArrayLike | None = None,
        spacing: ArrayLike | None = None,
        init: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_segments = n_segments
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
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _method(self) -> Method:
        return _cas_method(vars(self))

    def _fitted_method(self) -> Method:
        if self.weights != "shared":
            return self._method()
        shared = dict(zip(self.weight_names_, self.weights_, strict=True))
        return _cas_method({**vars(self), "weights": shared})

    def _fit(self, images: list[Any], keep: bool) -> list[Result]:
        if self._method().weights is not None or self.weights != "shared":
            return super()._fit(images, keep)
        super()._fit(images, keep=False)
        kept, self.cluster_centers_ = [], []
        for result in self._run(self._fitted_method(), images):
            self.cluster_centers_.append(np.asarray(result.centers))
            kept += [result] if keep else []
        return kept
