"""The features that a method clusters, computed on demand for any range of rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._io.metadata import Pixels
from ..._utils.arrays import FloatArray, ImageArray
from ..._utils.validation import check_spacing
from ..filters.channels import are_channels_equal, find_shared_planes
from ..filters.color import FULL_SCALE
from ..filters.features import (
    CONTOUR_THRESHOLDS,
    add_cas_features,
    allocate_planes_like,
    blur_planes,
)
from ..filters.loading import ChannelRole, PixelLoader, count_luminance_channels
from ..filters.neighborhood import filter_contour_and_texture
from ..filters.noise import MAX_PEAK, can_smooth_noise, estimate_sigma, select_neighborhoods
from ..filters.planes import FeaturePlanes, compute_axis_sigmas
from ..filters.value_range import take_pixels
from ..layout import Planes, slice_rows
from .plan import SegmentationPlan, make_plan
from .settings import (
    CAS_FEATURES,
    Features,
    SegmentationSettings,
    count_sharp_channels,
    list_features,
)
from .structure import compute_structure

MAX_COLOR_COUNT = 32  # An RGB image with higher values is a photo.
CHECKED_PIXELS = 2**16  # Of a slice, at a time: their planes stay in the cache.


class NamedChannels(NamedTuple):
    """Precomputed features, which the engine uses in place of the method's own."""

    pixels: Pixels  # Gives the shape and the valid pixels only.
    channels: Mapping[str, ImageArray]
    value_ranges: Mapping[str, tuple[float, float]]
    roles: tuple[ChannelRole, ...]


type EngineInput = Pixels | NamedChannels


def _load_channels(image: NamedChannels, names: tuple[str, ...], rows: slice) -> Planes:
    valid = image.pixels.valid
    return FeaturePlanes.from_channels(
        [image.channels[name][..., rows, :] for name in names],
        [image.value_ranges.get(name) for name in names],
        None if valid is None else valid[:, rows],
    ).data


def _find_shared_planes(image: NamedChannels, names: tuple[str, ...]) -> Planes | None:
    if image.pixels.valid is not None or any(map(image.value_ranges.get, names)):
        return None
    return find_shared_planes([image.channels[name] for name in names])


def _has_default_cas_features(image: NamedChannels, shared: Planes | None) -> bool:
    """Whether the last channels are those that CAS derives, which it then derives on blocks too.

    `shared` may hold the leading channels.
    """
    names, (height, width) = tuple(image.channels), image.pixels.shape[-2:]
    count, step = count_luminance_channels(image.roles), max(16, CHECKED_PIXELS // width)
    for top in range(0, height, step):
        first, rows = max(top - 1, 0), slice(top, top + step)
        if shared is None:
            planes = _load_channels(image, names[:count], slice(first, rows.stop + 1))
        else:
            planes = slice_rows(shared, first, rows.stop + 1)
        derived = allocate_planes_like(planes, 2)
        filter_contour_and_texture(
            0, planes.shape[1], planes, count, *CONTOUR_THRESHOLDS, derived, 0, 1
        )
        for index, name in enumerate(names[-2:]):
            expected = derived[:, top - first : rows.stop - first, index, :width]
            if not are_channels_equal(expected, image.channels[name][..., rows, :]):
                return False
    return True


def get_smoothed_side(
    settings: SegmentationSettings, shape: tuple[int, ...], n_valid: int
) -> float:
    """Return the side of a segment if noise may call for smoothing, and otherwise 0."""
    side = (n_valid / settings.n_segments) ** (1 / max(2, len(shape) - shape.count(1)))
    return side if settings.smooths_noise and can_smooth_noise(side) else 0.0


class FeatureSource:
    """Loads the `features` of one image, reading `halo` more rows on each side.

    The first `n_loaded` features come from the image, and the others are derived from those.
    """

    def __init__(self, settings: SegmentationSettings, image: EngineInput) -> None:
        self._image = image
        self._shared_planes: Planes | None = None  # The user's channels, which must not change.
        self.pixels = pixels = image.pixels if isinstance(image, NamedChannels) else image
        self.spacing = check_spacing(settings.spacing, len(pixels.shape))
        valid = pixels.valid
        self.n_valid = math.prod(pixels.shape) if valid is None else int(np.count_nonzero(valid))
        if isinstance(image, NamedChannels):
            self.features = Features(tuple(image.channels), image.roles)
            names, may_derive = self.features.names, image.roles[1:][-2:] == CAS_FEATURES
            shared = _find_shared_planes(image, names[:-2] if may_derive else names)
            derives = (
                may_derive and settings.method == "cas" and _has_default_cas_features(image, shared)
            )
            self.n_loaded = len(names) - len(CAS_FEATURES) * derives
            self._shared_planes = shared if derives == may_derive else None
        else:
            self.features = list_features(settings, pixels.n_channels)
            self.n_loaded = pixels.n_channels
            self._load_pixels = PixelLoader(
                pixels, settings.convert2lab, settings.value_range, settings.tails
            )
        sigma = settings.sigma
        if side := get_smoothed_side(settings, pixels.shape, self.n_valid):
            sigma = self._estimate_sigma(side) ** (2 / len(pixels.shape))
        self._is_blurred = bool(sigma)
        self._sigmas = compute_axis_sigmas(sigma, self.spacing, len(pixels.shape))
        self.halo = 1 + int(3 * self._sigmas[1] + 0.5)

    def _estimate_sigma(self, segment_side: float) -> float:
        """Return the smoothing that the image needs if it holds sparse counts, or else 0."""
        image, pixels = self._image, self.pixels
        names = self.features.names[: count_sharp_channels(self.features.roles)]
        if "chroma" in self.features.roles and (
            isinstance(image, NamedChannels) or self._load_pixels.ranges[0, 1] > MAX_COLOR_COUNT
        ):
            return 0.0
        indices = select_neighborhoods(pixels.shape, len(names), pixels.valid)
        if isinstance(image, NamedChannels):
            channels = [image.channels[name] for name in names]
            samples = np.concatenate(
                [take_pixels(each[..., None], indices) for each in channels], 2
            )
            ranges = np.array(
                [image.value_ranges.get(name, (0, FULL_SCALE)) for name in names], float
            )
        else:
            channels = [pixels.values[..., index] for index in range(len(names))]
            samples, ranges = take_pixels(pixels.values, indices), self._load_pixels.ranges
        if not (sigma := estimate_sigma(samples, ranges, segment_side)):
            return 0.0
        valid = True if pixels.valid is None else pixels.valid.reshape(channels[0].shape)
        peaks = [each.max(where=valid, initial=0) for each in channels]
        return sigma if (peaks <= ranges[:, 0] + MAX_PEAK * np.ptp(ranges, axis=1)).all() else 0.0

    def make_plan(self, settings: SegmentationSettings) -> SegmentationPlan:
        derives_features = len(self.features.names) > self.n_loaded
        return make_plan(settings, self.features, self.pixels.shape, self.n_valid, derives_features)

    def load_rows(self, rows: tuple[int, int], n_channels: int, derive: bool = True) -> Planes:
        """Return the first `n_channels` features of `rows`; derived ones only if `derive`."""
        halo = self.halo if self._is_blurred or n_channels > self.n_loaded else 0
        image, padded = self._image, slice(max(rows[0] - halo, 0), rows[1] + halo)
        n_loaded = min(n_channels, self.n_loaded)
        if self._shared_planes is not None and n_channels == self.n_loaded and not self._is_blurred:
            return slice_rows(self._shared_planes, *rows)
        if isinstance(image, NamedChannels):
            planes = _load_channels(image, self.features.names[:n_channels], padded)
        else:
            planes = self._load_pixels(padded, n_channels - n_loaded)
        if self._is_blurred:
            blur_planes(planes, n_loaded, self._sigmas)
        if derive and n_channels > n_loaded:
            add_cas_features(planes, count_luminance_channels(self.features.roles), 1)
        return slice_rows(planes, rows[0] - padded.start, rows[1] - padded.start)

    @property
    def is_plain_photo(self) -> bool:
        """Whether the loaded features are the unsmoothed CIELAB of a 2-D image."""
        is_rgb = not isinstance(self._image, NamedChannels) and self._load_pixels.to_lab
        return is_rgb and len(self.pixels.shape) == 2 and not self._is_blurred

    def load_photo_blocks(self, rows: tuple[int, int], out: Planes) -> None:
        """Approximate the blocks of `rows` in a plain photo, at half the cost of their planes."""
        self._load_pixels.load_lab_blocks(slice(*rows), out)

    def load_planes(self, n_channels: int | None = None) -> Planes:
        """Return the first `n_channels` features, by default all, of the whole image."""
        return self.load_rows((0, self.pixels.shape[-2]), n_channels or len(self.features.names))


def compute_structure_map(settings: SegmentationSettings, image: EngineInput) -> FloatArray:
    """Return dSLIC's clamped and smoothed gradient at full resolution; NaN on no-data."""
    source = FeatureSource(settings, image)
    count = count_luminance_channels(source.features.roles)
    structure, _ = compute_structure(
        source.load_planes(), count, source.spacing, settings.structure_sigma, False
    )
    return FeaturePlanes(structure, source.pixels.shape).get_channel(0)
