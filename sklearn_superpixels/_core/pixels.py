"""Conversion of any image to a channels-last volume and a validity mask."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._io.arrays import count_channels, load_array
from .._io.axes import ChannelAxis, Shape
from .._io.files import compute_file_digest, is_image_view, name_file_in_errors
from .._io.limits import check_size
from .._io.masks import read_label_map
from .._io.metadata import FORMAT_VERSION, LazyImage, Pixels, ReadRequest
from .._io.readers import open_source
from .._utils.arrays import ImageArray, MaskArray
lazy from .._engine import fill_missing_bands, sample_pixels
lazy from .hashing import Hasher


def _as_volume(array: Any, axis: int | None) -> Any:
    if axis is None:
        array = array[..., None]
    elif axis != array.ndim - 1:
        array = np.moveaxis(array, axis, -1)
    return array[None] if array.ndim == 3 else array


def _read_mask(mask: Any, image: LazyImage) -> MaskArray:
    values, shape = np.ma.filled(read_label_map(mask, image), 0), image.shape
    if values.shape != shape:
        raise ValueError(f"mask has shape {values.shape}, but the image has shape {shape}.")
    selected = np.abs(values) > 0 if values.dtype.kind == "f" else values.astype(bool, copy=False)
    return np.asarray(selected.reshape((1, *shape)[-3:]))


def _find_absent_values(
    values: ImageArray, masked: MaskArray | None, selected: MaskArray | None
) -> MaskArray | None:
    """Return where `values` are masked or NaN, if anywhere. Infinite data is an error."""
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return masked
    absent = np.isnan(values)
    if np.count_nonzero(finite) + np.count_nonzero(absent) < values.size:
        infinite = ~(finite | absent) if masked is None else ~(finite | absent | masked)
        if (infinite if selected is None else infinite[selected]).any():
            raise ValueError(
                "The image has infinite values. Clip them, or set them to NaN (no-data)."
            )
    return absent if masked is None else absent | masked


def _find_valid_pixels(
    absent: MaskArray | None, selected: MaskArray | None
) -> tuple[MaskArray | None, MaskArray | None]:
    """Return the `valid` and `missing` fields of `Pixels`."""
    valid, missing = selected, None
    if absent is not None:
        absent = absent[..., :1] if absent.strides[3] == 0 else absent
        counts = count_channels(absent)
        valid = counts < absent.shape[3]
        valid = valid if selected is None else valid & selected
        if ((counts > 0) & valid).any():
            missing = absent.copy()
            missing[~valid] = False
    return None if valid is None or valid.all() else valid, missing


def has_opaque_alpha(values: ImageArray, valid: MaskArray | None) -> bool:
    """Return whether the last of 2 or 4 channels is a positive constant on `valid` pixels."""
    if values.shape[3] not in (2, 4):
        return False
    alpha = values[..., -1] if valid is None else values[..., -1][valid]
    return bool(alpha.size and alpha.flat[0] > 0 and (alpha == alpha.flat[0]).all())


def as_pixels(
    image: Any,
    channel_axis: ChannelAxis = "auto",
    mask: Any = None,
    *,
    drop_alpha: bool = True,
    spatial_shape: Shape | None = None,
    with_digest: bool = True,
    version: int = FORMAT_VERSION,
) -> Pixels:
    """Read and validate an array, DataArray, Pillow image or path, without modifying it.

    A pixel is no-data outside `mask`, and where all of its bands are NaN or masked. With
    ``channel_axis="auto"``, a known `spatial_shape` resolves ambiguous axes.
    """
    is_file_view = is_image_view(image) and image._reads_files
    image = open_source(image, ReadRequest(channel_axis, spatial_shape, version=version))
    (array, axis, metadata), shape, n_channels = image, image.shape, image.n_channels
    if metadata.path is None:
        check_size(shape, n_channels)  # Before a lazy array is read.
    else:
        with name_file_in_errors(metadata.path):
            check_size(shape, n_channels)
        if with_digest:
            metadata = replace(metadata, digest=compute_file_digest(metadata.path))
    if isinstance(array, np.memmap) and (metadata.path or is_file_view):
        array = np.array(array)  # A memory map would follow later changes to the file.
    array = array if type(array) is np.ndarray else load_array(array)
    if is_file_view and with_digest:  # A level may be a small part of its file.
        metadata = replace(metadata, digest=Hasher().compute_digest(array))
    if array.dtype.kind not in "buif":
        raise TypeError(f"An image holds real numbers or booleans; got dtype {array.dtype}.")

    values, masked = _as_volume(np.asarray(array), axis), np.ma.getmask(array)
    selected = None if mask is None else _read_mask(mask, image)
    absent = _find_absent_values(
        values, _as_volume(masked, axis) if masked.ndim else None, selected
    )
    valid, missing = _find_valid_pixels(absent, selected)
    if metadata.resolve_convert2lab(drop_alpha) and has_opaque_alpha(values, valid):
        values = values[..., :-1]
        if absent is not None:  # Alpha alone does not make a pixel data.
            valid, missing = _find_valid_pixels(absent[..., :-1], selected)
    if missing is not None:
        values = fill_missing_bands(values, missing, valid)
    pixels = Pixels(values, valid, shape, missing, metadata)
    if metadata.path and metadata.digest:
        pixels.metadata = replace(metadata, sample=sample_pixels(pixels, values.dtype))
    return pixels


def select_pixels(pixels: Pixels, selected: MaskArray) -> Pixels:
    """Return `pixels` with exactly `selected` as valid. Those that had no data lack every band."""
    values, missing = pixels.values, pixels.missing
    if missing is not None:
        missing = missing & selected[..., None]
    if pixels.valid is not None and (added := selected & ~pixels.valid).any():
        lacking = np.broadcast_to(added[..., None], values.shape)
        values = fill_missing_bands(values, lacking, pixels.valid | selected)
        missing = lacking if missing is None else missing | lacking
    return replace(
        pixels, values=values, valid=None if selected.all() else selected, missing=missing
    )
