"""Per-pixel features in the kernels' memory layout, behind an interface of plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ..._io.metadata import Pixels
from ..._utils.arrays import FloatArray, ImageArray, MaskArray
from ..._utils.validation import InvalidParameter
from ..jit import run_parallel
from ..layout import Planes, Triple
from .color import COMPRESSED_TAILS, Tails
from .features import allocate_planes_like, blur_planes
from .loading import PixelLoader, copy_channels, scale_channel
from .neighborhood import filter_contour_and_texture


def compute_axis_sigmas(sigma: float | tuple[float, ...], spacing: Triple, ndim: int) -> Triple:
    """Return `sigma` in pixels along (z, y, x). A scalar is in units of `spacing` (z, y, x)."""
    if not isinstance(sigma, tuple):
        sigma = tuple(sigma / size for size in spacing)
    elif len(sigma) != ndim:
        raise InvalidParameter(
            f"sigma must be a number, or {ndim} numbers, one for each spatial axis; got {sigma}."
        )
    z, y, x = (max(each, 1e-3) for each in (0.0, *sigma)[-3:])  # 1e-3 leaves an axis unchanged.
    return z, y, x


@dataclass(frozen=True)
class FeaturePlanes:
    """The float32 channels of one image of spatial `shape`. No-data is NaN in every channel.

    `data` is padded for vector loads, and only `_engine` may read it.
    """

    data: Planes
    shape: tuple[int, ...]

    @classmethod
    def from_pixels(
        cls,
        pixels: Pixels,
        convert2lab: bool,
        value_range: Any = None,
        tails: Tails = COMPRESSED_TAILS,
    ) -> Self:
        """Load CIELAB, or bands with `value_range` (by default the image's own) at 0..100."""
        return cls(PixelLoader(pixels, convert2lab, value_range, tails)(), pixels.shape)

    @classmethod
    def from_channels(
        cls,
        channels: Sequence[ImageArray],
        value_ranges: Sequence[tuple[float, float] | None],
        valid: MaskArray | None = None,
    ) -> Self:
        """Copy channels of one spatial shape. Those with a value range are scaled to 0..100."""
        scaled = [
            channel if value_range is None else scale_channel(channel, *value_range)
            for channel, value_range in zip(channels, value_ranges, strict=True)
        ]
        return cls(copy_channels(scaled, valid), channels[0].shape)

    @property
    def n_channels(self) -> int:
        return int(self.data.shape[2])

    def get_channel(self, index: int) -> FloatArray:
        """Return a view of one channel, in the spatial shape."""
        return self.data[:, :, index, : self.shape[-1]].reshape(self.shape)

    def average_channels(self, count: int) -> Self:
        """Return the mean of the first `count` channels as a single channel."""
        return type(self)(self.data[:, :, :count].mean(axis=2, keepdims=True), self.shape)

    def blur(self, sigma: float | tuple[float, ...], spacing: Triple) -> Self:
        """Return a Gaussian-smoothed copy. The arguments are as for `compute_axis_sigmas`."""
        data = self.data.copy()
        blur_planes(data, self.n_channels, compute_axis_sigmas(sigma, spacing, len(self.shape)))
        return type(self)(data, self.shape)

    def compute_contour(self, n_luminance_channels: int, low: float, high: float) -> FloatArray:
        """Return the luminance gradient, clipped to `low`..`high`, minus `low` (CAS Eq. 7)."""
        return self._filter_luminance(n_luminance_channels, low, high, (0, -1))

    def compute_texture(self, n_luminance_channels: int) -> FloatArray:
        """Return the Weber local descriptor of luminance (CAS Eq. 10)."""
        return self._filter_luminance(n_luminance_channels, 0.0, 0.0, (-1, 0))

    def _filter_luminance(
        self, n_luminance_channels: int, low: float, high: float, channels: tuple[int, int]
    ) -> FloatArray:
        out = allocate_planes_like(self.data, 1)
        run_parallel(
            filter_contour_and_texture,
            0,
            out.shape[1],
            self.data,
            n_luminance_channels,
            low,
            high,
            out,
            *channels,
        )
        return type(self)(out, self.shape).get_channel(0)
