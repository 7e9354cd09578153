"""Structure-adjusting SLIC, "dSLIC" (Maierhofer and others, 2018)."""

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
from .._utils.validation import check_bool, check_real
from .base import Segmenter
from .method import Method, common_fields, common_policy

DSLIC_AS_PRINTED = MappingProxyType(
    {
        "compactness": 20.0,
        "structure_sigma": 20.0,
        "adaptive_density": False,
        "max_iter": 10,
        "oversampling": 1.0,
        "approximate": False,
        "n_sweeps": 0,
        "merge": "smallest",
        "value_range": (0, 255),
    }
)

VOLUME_GAIN = 2.0  # As for CAS; dSLIC is more compact to begin with.

_DSLIC_PARAMETERS = """\
    compactness : float, default=5.5
        SLIC's m: the difference in color, on a scale of 0 to 100, that counts as much as the
        distance between two seeds. Higher gives rounder, more even segments.
    structure : float, default=1.0
        How strongly the search radius grows in flat areas and shrinks in busy ones, up to 3.
        0 gives plain SLIC.
    structure_sigma : float, default=10.0
        The width, in pixels, of the Gaussian that spreads the gradient into a structure map.
    adaptive_density : bool, default=True
        Let structure also set where seeds are dense, and each center's own spatial scale."""


class DSLICMethod(Method):
    def gains(self, names: tuple[str, ...], grid: Grid) -> Array:
        gains = np.ones(len(names) + 1)
        gains[-1] = (self.compactness / grid.step) ** 2 * min(grid.thickness, VOLUME_GAIN)
        return gains


def _dslic_method(params: Mapping[str, Any]) -> DSLICMethod:
    policy = EngineConfig(
        **common_policy(params),
        usual_channels=3,
        structure=check_real(params["structure"], "structure", 0, 3),
        structure_sigma=check_real(
            params["structure_sigma"], "structure_sigma", 0, 1e6, strict=True
        ),
        adaptive_density=check_bool(params["adaptive_density"], "adaptive_density"),
    )
    return DSLICMethod(policy, **common_fields(params))


@document(own=_DSLIC_PARAMETERS, smoothness=2.0)
def dslic(
    image: Any,
    n_segments: int = 400,
    *,
    compactness: float = 5.5,
    structure: float = 1.0,
    structure_sigma: float = 10.0,
    adaptive_density: bool = True,
    smoothness: float = 2.0,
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
    """Segment one image by SLIC whose search adjusts to the image's structure (dSLIC).

    Its segments are rounder than those of `cas`, and follow borders a little less closely.
    ``dslic(image, **DSLIC_AS_PRINTED)`` is the paper's algorithm, as reconstructed.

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
    >>> from sklearn_superpixels import dslic
    >>> int(dslic(load_sample_image("china.jpg"), n_segments=250).max()) + 1
    250
    """
    return _dslic_method(locals()).segment(image, mask, n_jobs)


@public
@document(own=_DSLIC_PARAMETERS, smoothness=2.0)
class DSLICSegmenter(Segmenter):
    """Structure-adjusting SLIC (dSLIC) for batches of images.

    A raw image is clustered by CIELAB or its bands; a `FeatureImage` is used as given. dSLIC
    learns no weights, so those that it reports are equal.

    Parameters
    ----------
    $n_segments
    $own
    $engine
    $estimator

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn_superpixels import DSLICSegmenter
    >>> segmenter = DSLICSegmenter(n_segments=200).fit(load_sample_images().images)
    >>> [centers.shape for centers in segmenter.cluster_centers_]
    [(200, 2), (200, 2)]
    """

    def __init__(
        self,
        n_segments: int = 400,
        *,
        compactness: float = 5.5,
        structure: float = 1.0,
        structure_sigma: float = 10.0,
        adaptive_density: bool = True,
        smoothness: float = 2.0,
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
        self.structure = structure
        self.structure_sigma = structure_sigma
        self.adaptive_density = adaptive_density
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
        return _dslic_method(vars(self))
