"""The source file of a result stored in format version 1, as that result saw it."""

from dataclasses import replace

from .._io.files import read_signature
from .._io.metadata import Pixels
from .._utils.arrays import MaskArray
from .._utils.validation import import_extra
from .pixels import as_pixels, has_opaque_alpha


def restore_format_1_pixels(pixels: Pixels, drop_alpha: bool, labeled: MaskArray | None) -> Pixels:
    """Give `pixels` the channels, depth and no-data on which stored tables and models depend.

    Version 1 read every format but TIFF and PNG with Pillow, dropped any band tagged as alpha,
    and ignored color tags and mask bands. `labeled` marks the pixels that it took as data.
    """
    metadata = replace(pixels.metadata, is_color=None)
    if metadata.path and not read_signature(metadata.path).startswith((b"II", b"MM", b"\x89PNG")):
        with import_extra("PIL.Image", "io").open(metadata.path) as image:
            pixels = as_pixels(image, drop_alpha=drop_alpha)
    values, valid, missing = pixels.values, pixels.valid, pixels.missing
    if pixels.metadata.has_false_alpha or (drop_alpha and has_opaque_alpha(values, valid)):
        values, missing = values[..., :-1], None if missing is None else missing[..., :-1]
    if valid is not None and labeled is not None:
        valid = valid | labeled
    return Pixels(values, valid, pixels.shape, missing, metadata)
