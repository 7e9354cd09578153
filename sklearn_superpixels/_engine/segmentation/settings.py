"""The validated parameters of a segmentation, and the features that they select."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..._utils.arrays import FloatArray
from ..filters.loading import ChannelRole, make_channel_names, make_channel_roles

CAS_FEATURES: tuple[ChannelRole, ...] = ("contour", "texture")  # Their names, and their roles.


@dataclass(frozen=True, kw_only=True)
class SegmentationSettings:
    """A segmenter's validated parameters. Those typed `Any` are checked against each image."""

    method: Literal["cas", "dslic"]
    n_segments: int
    segment_size: float | None
    min_size: float | None
    min_area: int = 0  # `min_size` in pixels, once the spacing of an image is known.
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
    seeds: FloatArray | None  # (n_segments, ndim); a regular grid if None.
    previous: Any  # The `Segmentation` of the previous frame of a video, or None.
    weights: Mapping[str, float] | None = None  # By feature name; equal if None.
    feature_ranges: FloatArray | None = None  # Measured on each image if None.
    adapt_weights: bool = False  # Update the weights after each iteration.
    beta: float = 1.0
    normalize: bool = False  # Divide each feature by its range.
    structure: float = 0.0  # The effect of image structure on a center's search radius.
    structure_sigma: float = 0.0
    adaptive_density: bool = False  # Structure sets seed density and compactness too.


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
