"""Steps that compute named per-pixel features for a segmenter."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from .._core.batch import as_batch
from .._core.containers import FeatureImage, make_source_fields, set_public_module
from .._core.estimators import ImageStep
from .._core.pixels import as_pixels
from .._core.segmentation import Segmentation
from .._core.sources import read_source_pixels
from .._engine import (
    CONTOUR_THRESHOLDS,
    STRETCHED_TAILS,
    FeaturePlanes,
    count_luminance_channels,
    make_band_names,
    make_channel_names,
    make_channel_roles,
)
from .._io.axes import ChannelAxis
from .._io.metadata import Pixels
from .._utils.parallel import map_images
from .._utils.validation import InvalidParameter, check_real, check_spacing


def append_channels(image: FeatureImage, added: FeatureImage) -> FeatureImage:
    """Return `image` with the channels of `added` after its own."""
    if duplicates := [name for name in added.names if name in (*image.names, "spatial")]:
        raise ValueError(
            f"The channel names {duplicates} are already in use. Remove the step or set names."
        )
    return replace(
        image,
        channels={**image.channels, **added.channels},
        value_ranges={**image.value_ranges, **added.value_ranges},
        roles={**image.roles, **added.roles},
    )


def _read_source(image: FeatureImage, drop_alpha: bool) -> Pixels:
    """Read the source of `image` as a first step with `drop_alpha` would."""
    pixels = read_source_pixels(replace(image, convert2lab=False))
    if pixels.metadata.resolve_convert2lab(drop_alpha) and pixels.n_channels in (2, 4):
        return read_source_pixels(replace(image, convert2lab=True))
    return pixels


class PixelStep(ImageStep):
    """A stateless step that adds channels to each image."""

    channel_axis: ChannelAxis
    n_jobs: int | None
    verbose: bool
    _convert2lab: ClassVar[bool] = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check that `X` is a batch. The step is stateless.

        Parameters
        ----------
        X : sequence of images
            As for `transform`.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        as_batch(X, self.channel_axis)
        return self

    def transform(self, X: Any) -> list[FeatureImage]:
        """Add this step's channels to each image.

        Parameters
        ----------
        X : sequence of images
            Arrays, paths, Pillow images or the output of an earlier step.

        Returns
        -------
        list of FeatureImage
        """
        images = as_batch(X, self.channel_axis)
        return map_images(self._add_channels, images, n_jobs=self.n_jobs, verbose=self.verbose)

    def _compute_channels(
        self, image: FeatureImage, read_pixels: Callable[[], Pixels]
    ) -> FeatureImage:
        """Return the new channels. `read_pixels` returns the pixels of the source image."""
        raise NotImplementedError

    def _add_channels(self, image: Any) -> FeatureImage:
        if isinstance(image, Segmentation):
            raise TypeError(f"{type(self).__name__} must come before the segmenter.")
        if isinstance(image, FeatureImage):
            added = self._compute_channels(image, partial(_read_source, image, self._convert2lab))
        else:
            pixels = as_pixels(image, self.channel_axis, drop_alpha=self._convert2lab)
            fields = make_source_fields(
                image, pixels.metadata, self.channel_axis, self._convert2lab
            )
            image = FeatureImage({}, **fields)
            added = self._compute_channels(image, lambda: pixels)
        return append_channels(image, added)


class _LoadingStep(PixelStep):
    def __init__(
        self,
        *,
        bands: Sequence[int] | None = None,
        sigma: float = 0.0,
        value_range: ArrayLike | None = None,
        spacing: ArrayLike | str | None = None,
        channel_axis: ChannelAxis = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.bands = bands
        self.sigma = sigma
        self.value_range = value_range
        self.spacing = spacing
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _make_names(self, bands: list[int]) -> tuple[str, ...]:
        raise NotImplementedError

    def _select_bands(self, n_channels: int) -> list[int]:
        if self.bands is None:
            return list(range(n_channels))
        selected = np.atleast_1d(self.bands).tolist()
        if not selected or len(set(selected) & set(range(n_channels))) < len(selected):
            raise InvalidParameter(
                f"bands must be distinct numbers from 0 to {n_channels - 1}; got {self.bands!r}."
            )
        return list(map(int, selected))

    def _compute_channels(
        self, image: FeatureImage, read_pixels: Callable[[], Pixels]
    ) -> FeatureImage:
        pixels = read_pixels()
        bands = self._select_bands(pixels.n_channels)
        if self.bands is not None:
            missing = None if pixels.missing is None else pixels.missing[..., bands]
            pixels = replace(pixels, values=pixels.values[..., bands], missing=missing)
        names = self._make_names(bands)
        planes = FeaturePlanes.from_pixels(
            pixels, self._convert2lab, self.value_range, STRETCHED_TAILS
        )
        if sigma := check_real(self.sigma, "sigma", 0, 1e6):
            spacing = pixels.metadata.resolve_spacing(self.spacing)
            planes = planes.blur(sigma, check_spacing(spacing, len(pixels.shape)))
        roles = dict(zip(names, make_channel_roles(len(names), self._convert2lab), strict=True))
        return FeatureImage(
            {name: planes.get_channel(i) for i, name in enumerate(names)}, {}, roles
        )


@set_public_module
class LabFeatures(_LoadingStep):
    """Add the CIELAB channels "L", "a" and "b" of an sRGB image, or "L" of a gray one.

    Parameters
    ----------
    bands : sequence of int, optional
        The channels of the image to use; by default all.
    sigma : float, default=0.0
        The standard deviation, in pixels, of a Gaussian that smooths the channels.
    value_range : (low, high) or array of shape (n_bands, 2), optional
        The values of black and white. By default the image's own range, without outliers.
    spacing : sequence of float or "metadata", optional
        The size of a pixel along each spatial axis, for `sigma`.
    channel_axis : "auto", int, str or None, default="auto"
        As for `cas`. Only the first step of a pipeline needs it.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_superpixels import LabFeatures, TextureFeatures
    >>> steps = make_pipeline(LabFeatures(), TextureFeatures())
    >>> steps.fit_transform(load_sample_images().images)[0]
    FeatureImage(shape=(427, 640), names=('L', 'a', 'b', 'texture'))
    """

    def _make_names(self, bands: list[int]) -> tuple[str, ...]:
        if len(bands) not in (1, 3):
            raise ValueError(
                f"LabFeatures needs 1 or 3 channels, but the image has {len(bands)}. Choose "
                "red, green and blue with bands=, or use BandFeatures."
            )
        return make_channel_names(len(bands), True)


@set_public_module
class BandFeatures(_LoadingStep):
    """Add the image's own channels as "band_0", "band_1", ..., each scaled to 0..100.

    Parameters
    ----------
    bands : sequence of int, optional
        The channels of the image to use; by default all.
    sigma : float, default=0.0
        The standard deviation, in pixels, of a Gaussian that smooths the channels.
    value_range : (low, high) or array of shape (n_bands, 2), optional
        The values of black and white. By default the image's own range, without outliers.
    spacing : sequence of float or "metadata", optional
        The size of a pixel along each spatial axis, for `sigma`.
    channel_axis : "auto", int, str or None, default="auto"
        As for `cas`. Only the first step of a pipeline needs it.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.
    """

    _convert2lab = False

    def _make_names(self, bands: list[int]) -> tuple[str, ...]:
        names = make_band_names(max(bands) + 1)
        return tuple(names[band] for band in bands)


def find_luminance_channels(image: FeatureImage) -> list[str]:
    """Return the names of the channels whose mean is the luminance, if `image` has any."""
    lightness, bands = (
        [name for name in image.names if image.roles.get(name) == role]
        for role in ("lightness", "band")
    )
    return lightness or bands


def _load_luminance(
    image: FeatureImage, read_pixels: Callable[[], Pixels]
) -> tuple[FeaturePlanes, int]:
    """Return planes, from `image` or its source, and how many of them average to luminance."""
    if names := find_luminance_channels(image):
        channels = [image.channels[name] for name in names]
        value_ranges = [image.value_ranges.get(name) for name in names]
        return FeaturePlanes.from_channels(channels, value_ranges), len(names)
    pixels = read_pixels()
    convert2lab = pixels.metadata.resolve_convert2lab(True)
    planes = FeaturePlanes.from_pixels(pixels, convert2lab, tails=STRETCHED_TAILS)
    return planes, count_luminance_channels(make_channel_roles(planes.n_channels, convert2lab))


@set_public_module
class ContourFeatures(PixelStep):
    """Add "contour": the gradient of brightness, clipped to `low`..`high`, minus `low`.

    Brightness runs from 0 to 100. It is "L" or the mean of the bands, from an earlier step or
    else from the image.

    Parameters
    ----------
    low : float, default=5.0
        Gradients below this are treated as noise (T1 in the CAS paper).
    high : float, default=15.0
        Gradients are clipped to this value (T2).
    channel_axis : "auto", int, str or None, default="auto"
        As for `cas`. Only the first step of a pipeline needs it.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.
    """

    def __init__(
        self,
        *,
        low: float = CONTOUR_THRESHOLDS[0],
        high: float = CONTOUR_THRESHOLDS[1],
        channel_axis: ChannelAxis = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.low = low
        self.high = high
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _compute_channels(
        self, image: FeatureImage, read_pixels: Callable[[], Pixels]
    ) -> FeatureImage:
        low = check_real(self.low, "low", 0)
        high = check_real(self.high, "high", low, strict=True)
        planes, n_luminance_channels = _load_luminance(image, read_pixels)
        contour = planes.compute_contour(n_luminance_channels, low, high)
        return FeatureImage({"contour": contour}, roles={"contour": "contour"})


@set_public_module
class TextureFeatures(PixelStep):
    """Add "texture": the Weber local descriptor of brightness, from -pi/2 to pi/2.

    Brightness is computed as in `ContourFeatures`.

    Parameters
    ----------
    channel_axis : "auto", int, str or None, default="auto"
        As for `cas`. Only the first step of a pipeline needs it.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.
    """

    def __init__(
        self,
        *,
        channel_axis: ChannelAxis = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _compute_channels(
        self, image: FeatureImage, read_pixels: Callable[[], Pixels]
    ) -> FeatureImage:
        planes, n_luminance_channels = _load_luminance(image, read_pixels)
        texture = planes.compute_texture(n_luminance_channels)
        return FeatureImage({"texture": texture}, roles={"texture": "texture"})
