"""The validated parameters of a segmentation, and the features that they select."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ..._utils.arrays import FloatArray
from ..filters.color import Tails
from ..filters.loading import ChannelRole, make_channel_names, make_channel_roles
from ..regions.bounds import NO_BOUNDS, AreaBounds

CAS_FEATURES: tuple[ChannelRole, ...] = ("contour", "texture")  # Their names, and their roles.


class SegmentationSettings(NamedTuple):
    """A segmenter's validated parameters. Those typed `Any` are checked against each image."""

    method: Literal["cas", "dslic"]
    n_segments: int
    segment_size: float | None
    min_size: float | None
    max_size: float | None
    compactness: float
    smoothness: float
    n_sweeps: int
    max_iter: int
    oversampling: float
    ward: bool
    approximate: bool
    sigma: float | tuple[float, ...]  # In units of `spacing`, or in pixels for each axis.
    convert2lab: bool
    channel_axis: Any
    spacing: Any
    value_range: Any
    tails: Tails
    smooths_noise: bool  # Whether measured noise sets `sigma`.
    seeds: FloatArray | None  # (n_segments, ndim); a regular grid if None.
    previous: Any  # The `Segmentation` of the previous frame of a video, or None.
    bounds: AreaBounds = NO_BOUNDS  # The two sizes in pixels, once an image's spacing is known.
    weights: Mapping[str, float] | None = None  # By feature name; equal if None.
    feature_ranges: FloatArray | None = None  # Measured on each image if None.
    adapt_weights: bool = False  # Update the weights after each iteration.
    beta: float = 1.0
    normalize: bool = False  # Divide each feature by its range.
    structure: float = 0.0  # The effect of image structure on a center's search radius.
    structure_sigma: float = 0.0
    adaptive_density: bool = False  # Structure sets seed density and compactness too.

    @property
    def uses_windows(self) -> bool:
        """Whether centers search their own windows, since the seed grid does not describe those."""
        varies_radius_only = self.structure > 0 and not self.adaptive_density
        return self.seeds is not None or not self.approximate or varies_radius_only


class Features(NamedTuple):
    """The channels that a method clusters. Names only label the weights."""

    names: tuple[str, ...]
    roles: tuple[ChannelRole, ...]

    def take_first(self, count: int) -> Features:
        return Features(self.names[:count], self.roles[:count])


def list_features(settings: SegmentationSettings, n_channels: int) -> Features:
    """Return the features that the method derives from `n_channels` channels."""
    derived = CAS_FEATURES if settings.method == "cas" else ()
    return Features(
        make_channel_names(n_channels, settings.convert2lab) + derived,
        make_channel_roles(n_channels, settings.convert2lab) + derived,
    )


def count_sharp_channels(roles: tuple[ChannelRole, ...]) -> int:
    """Count the leading channels that localize a border: contour and texture are 3 pixels wide."""
    count = len(roles)
    while count > 1 and roles[count - 1] in CAS_FEATURES:
        count -= 1
    return count
