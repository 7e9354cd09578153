"""Zarr directories: the multiscale images of OME-Zarr, and plain arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from .._utils.validation import import_extra
from .axes import find_file_channel_axes
from .files import is_zarr_directory
from .metadata import ImageMetadata, LazyImage, ReadRequest
from .pyramids import MICROMETERS, select_level, select_named_series
from .remapping import ChannelsLastArray


def _get_attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)  # Version 0.5 moved them under this key.


def _list_images(root: Any) -> list[tuple[str, tuple[Any, Any]]]:
    """List each name, group and multiscale. bioformats2raw writes a numbered group for each."""
    groups = [root]
    if "multiscales" not in _get_attributes(root):
        groups = [root[key] for key in sorted(filter(str.isdigit, root.group_keys()), key=int)]
    pairs = [(g, each) for g in groups for each in _get_attributes(g).get("multiscales", ())]
    if not pairs:
        raise ValueError("it is a Zarr group without multiscales. Pass the path of one image.")
    return [(multiscale.get("name", ""), (group, multiscale)) for group, multiscale in pairs]


def _get_vector(owner: Any, name: str, default: float) -> Any:
    transformations = owner.get("coordinateTransformations", ())
    return np.array(next((each[name] for each in transformations if name in each), default), float)


def _read_multiscale(group: Any, multiscale: Any, request: ReadRequest) -> tuple[Any, str, Any]:
    """Return the array of a level, a letter for each axis, and its `ImageMetadata` fields."""
    base, dataset = multiscale["datasets"][0], select_level(multiscale["datasets"], request)
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    letters = "".join("C" if a.get("type") == "channel" else a["name"][0].upper() for a in axes)
    scale, base_scale = (_get_vector(each, "scale", 1) for each in (dataset, base))
    fields = {}
    if scale.ndim:
        sizes = scale * _get_vector(multiscale, "scale", 1)
        units = [MICROMETERS.get(axis.get("unit", ""), np.nan) for axis in axes]
        fields["sizes"] = dict(zip(letters, (sizes * units).tolist(), strict=True))
        fields["factors"] = dict(zip(letters, (scale / base_scale).tolist(), strict=True))
    channels = _get_attributes(group).get("omero", {}).get("channels", ())
    fields["channels"] = channels
    return group[dataset["path"]], letters, fields


class _SqueezedArray:
    """An array without its axes of length 1 at `axes`."""

    def __init__(self, array: Any, axes: list[int]) -> None:
        self.array, self.axes, self.dtype = array, axes, array.dtype
        self.shape = tuple(size for axis, size in enumerate(array.shape) if axis not in axes)

    def __getitem__(self, window: tuple[slice, ...]) -> Any:
        spans = iter(window)
        return self.array[*(0 if i in self.axes else next(spans) for i in range(self.array.ndim))]


def open_zarr(path: Path, request: ReadRequest) -> LazyImage:
    if not is_zarr_directory(path):
        raise ValueError("it is a directory, and holds no Zarr array or OME-Zarr image.")
    fields: dict[str, Any]
    root = import_extra("zarr", "io").open(path, mode="r")
    if hasattr(root, "shape"):
        array, letters, fields = select_level([root], request), "Q" * root.ndim, {}
    else:
        image = select_named_series(_list_images(root), request)
        array, letters, fields = _read_multiscale(*image, request)
        axes = [i for i, size in enumerate(array.shape) if size == 1 and letters[i] not in "YX"]
        array = _SqueezedArray(array, axes)
        letters = "".join(letter for i, letter in enumerate(letters) if i not in axes)
    if request.as_labels:
        channel_axes = [axis for axis, letter in enumerate(letters) if letter == "C"]
    else:
        channel_axes = find_file_channel_axes(letters, array.shape, *request[:2])
    values = ChannelsLastArray(array, channel_axes)
    spatial = [letter for axis, letter in enumerate(letters) if axis not in channel_axes]
    sizes = tuple(fields.get("sizes", {}).get(letter, np.nan) for letter in spatial)
    factors, channels = fields.get("factors"), fields.get("channels", ())
    names = tuple(each.get("label") or f"band_{index}" for index, each in enumerate(channels))
    colors = [str(each.get("color")).upper() for each in channels]
    is_rgb = values.dtype == np.uint8 and colors in ([], ["FF0000", "00FF00", "0000FF"])
    metadata = ImageMetadata(
        pixel_size=None if np.isnan(sizes).any() else sizes,
        band_names=names if len(names) == values.shape[-1] > 1 else None,
        is_color=is_rgb and values.shape[-1] == 3 if "C" in letters else None,
        base_transform=(factors["X"], 0, 0, 0, factors["Y"], 0)
        if factors and request.level
        else None,
    )
    return LazyImage(values, values.ndim - 1, metadata)
