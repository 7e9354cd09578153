"""A pixel-feature step that calls the user's function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from .._core.containers import FeatureImage, infer_roles, set_public_module
from .._core.feature_maps import may_have_channels_first
from .._core.pixels import as_pixels
from .._engine import compute_value_range
from .._io.axes import ChannelAxis
from .._io.data_arrays import is_data_array, list_channel_dimensions
from .._io.files import is_image_view, is_path
from .._io.georeferencing import check_same_grid
from .._io.metadata import Pixels, ReadRequest
from .._io.pillow import is_pillow_image
from .._io.readers import open_source
from .._utils.arrays import ImageArray
from .._utils.validation import InvalidParameter
from .pixel import PixelStep


def make_function_input(source: Any, pixels: Pixels) -> Any:
    """Return what the user's function receives: an array as given, or a decoded file."""
    if not (is_path(source) or is_pillow_image(source) or is_image_view(source)):
        return source
    values = pixels.values.reshape(*pixels.shape, -1)
    return values[..., 0] if pixels.n_channels == 1 else values


def _align_output(output: Any, source: Any, pixels: Pixels) -> ImageArray:
    """Return `output` as an array. A DataArray gets its channels last, and must cover the image."""
    if not is_data_array(output):
        return np.asanyarray(output)
    output = output.transpose(..., *list_channel_dimensions(output))
    request = ReadRequest(-1 if output.ndim > len(pixels.shape) else None, access="header")
    grid = open_source(output, request)
    # On tiles, `source` is a window, while `pixels` has the metadata of the whole image.
    image = (
        open_source(source, ReadRequest("auto", pixels.shape)) if is_data_array(source) else pixels
    )
    check_same_grid(grid.metadata, grid.shape, image.metadata, pixels.shape, "The result of func")
    return np.asanyarray(output)


def _upsample_channel(channel: ImageArray, shape: tuple[int, ...]) -> ImageArray:
    """Interpolate a coarser map with a similar aspect ratio, such as a network's, to `shape`."""
    if channel.shape == shape:
        return channel
    factors = np.divide(shape, channel.shape) if channel.ndim == len(shape) else np.zeros(1)
    if factors.min() < 1.5 or factors.max() > 2 * factors.min():
        raise ValueError(
            f"func returned a channel of shape {channel.shape} for an image of shape {shape}. "
            "Return that shape or a coarser grid over the whole image, with any channels last."
        )
    return np.asarray(
        ndimage.zoom(channel.astype(np.float32), factors, order=1, mode="nearest", grid_mode=True)
    )


@set_public_module
class FunctionFeatures(PixelStep):
    """Add the channels that your own function computes, such as depth or a vegetation index.

    They may be in any units: a segmenter scales each by its value range.

    Parameters
    ----------
    func : callable
        ``func(image, **kw_args)`` receives the source array; a file is decoded, channels last.
        The dtype is the image's own, so convert integers to float before subtracting them.
        It returns an array in the image's spatial shape, with any channels last, or a mapping
        from names to single channels. A coarser grid is interpolated. NaN is no-data.
    names : str or sequence of str, optional
        Names for the channels of an array; by default "feature_0", "feature_1", ...
    kw_args : dict, optional
        Keyword arguments for `func`.
    channel_axis : "auto", int, str or None, default="auto"
        As for `cas`. Only the first step of a pipeline needs it.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_superpixels import FunctionFeatures
    >>> def ndvi(image):
    ...     red, infrared = image[..., 0].astype(float), image[..., 3].astype(float)
    ...     return (infrared - red) / np.maximum(infrared + red, 1e-9)
    >>> scene = np.full((40, 50, 4), [3000, 900, 700, 1000], np.uint16)
    >>> [features] = FunctionFeatures(ndvi, names="ndvi").transform([scene])
    >>> features, float(features.channels["ndvi"].max())
    (FeatureImage(shape=(40, 50), names=('ndvi',)), -0.5)
    """

    _names_set_roles = False  # True for a step of format version 2, on which stored models depend.

    def __init__(
        self,
        func: Callable[..., Any],
        *,
        names: str | Sequence[str] | None = None,
        kw_args: Mapping[str, Any] | None = None,
        channel_axis: ChannelAxis = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.func = func
        self.names = names
        self.kw_args = kw_args
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        state["_names_set_roles"] = True

    def _name_channels(
        self, output: ImageArray, shape: tuple[int, ...], existing_names: tuple[str, ...]
    ) -> dict[str, ImageArray]:
        if may_have_channels_first(output, shape) and not self._names_set_roles:
            raise ValueError(
                f"func returned shape {output.shape}, which may have its channels first, for an "
                f"image of shape {shape}. Return the channels last, or as a mapping by name."
            )
        channels = list(np.moveaxis(output, -1, 0)) if output.ndim > len(shape) else [output]
        if self.names is None:
            first = sum(name.startswith("feature_") for name in existing_names)
            return {f"feature_{i}": channel for i, channel in enumerate(channels, first)}
        names = [self.names] if isinstance(self.names, str) else list(self.names)
        if not len(set(names)) == len(names) == len(channels):
            raise InvalidParameter(
                f"names must hold {len(channels)} distinct names for func's output of shape "
                f"{output.shape}; got {self.names!r}."
            )
        return dict(zip(names, channels, strict=True))

    def _compute_channels(
        self, image: FeatureImage, read_pixels: Callable[[], Pixels]
    ) -> FeatureImage:
        if not callable(self.func):
            raise InvalidParameter(f"func must be a function of an image; got {self.func!r}.")
        pixels = read_pixels()
        output = self.func(make_function_input(image.image, pixels), **(self.kw_args or {}))
        if isinstance(output, Mapping):
            output = {
                name: _align_output(each, image.image, pixels) for name, each in output.items()
            }
        else:
            output = _align_output(output, image.image, pixels)
            output = self._name_channels(output, pixels.shape, image.names)
        valid = None if pixels.valid is None else pixels.valid.reshape(pixels.shape)
        channels, ranges = {}, {}
        for name, channel in output.items():
            checked = as_pixels(_upsample_channel(channel, pixels.shape), None, valid)
            values = checked.values.astype(np.result_type(checked.values.dtype, np.float32))
            if checked.valid is not None:
                values[~checked.valid] = np.nan
            channels[name] = values.reshape(pixels.shape)
            ranges[name] = tuple(compute_value_range(checked, joint=False)[0].tolist())
        return FeatureImage(
            channels, ranges, infer_roles(channels) if self._names_set_roles else {}
        )
