"""The choice of a series and of a pyramid level, and the metadata of levels and windows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._utils.validation import InvalidParameter
from .axes import Shape
from .georeferencing import Transform
from .metadata import ImageMetadata, ReadRequest

SERIES_FIX = "Select one with open_image(path, series=0)."
MICROMETERS = frozendict(
    {"fm": 1e-9, "pm": 1e-6, "Å": 1e-4, "\N{ANGSTROM SIGN}": 1e-4, "angstrom": 1e-4}
    | {"picometer": 1e-6, "nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3}
    | {"centimeter": 1e4, "dm": 1e5, "meter": 1e6, "km": 1e9}
)


class MissingLevelError(InvalidParameter):
    """The requested level is beyond the last."""


def select_level[T](levels: Sequence[T], request: ReadRequest) -> T:
    if request.level >= len(levels):
        raise MissingLevelError(
            f"level must be below {len(levels)}, the number of levels in the file; got "
            f"{request.level}."
        )
    return levels[request.level]


def select_named_series[T](series: Sequence[tuple[str, T]], request: ReadRequest) -> T:
    """Return the item with the index or name `request.series`. Without that, there must be one."""
    names, key = [name for name, _ in series], request.series
    if key is None and len(series) > 1:
        raise ValueError(f"it holds {len(series)} images, {names[:5]}. {SERIES_FIX}")
    if key not in (None, *range(len(names)), *names):
        raise InvalidParameter(
            f"series must be an index below {len(names)} or one of {names[:20]}; got {key!r}."
        )
    return series[names.index(key) if isinstance(key, str) else key or 0][1]


def _compose(outer: Transform | None, inner: Transform) -> Transform:
    matrices = [
        np.vstack([np.reshape(t or np.eye(2, 3), (2, 3)), [0, 0, 1]]) for t in (outer, inner)
    ]
    return tuple((matrices[0] @ matrices[1])[:2].ravel().tolist())


def resample_metadata(
    metadata: ImageMetadata, base_shape: Shape, shape: Shape, factors: Any, origin: Any
) -> ImageMetadata:
    """Return the metadata of a grid of `shape` within an image of `base_shape`.

    Along each axis, its pixel edge i lies at ``origin + i * factors`` in the image.
    """
    (row_factor, column_factor), (top, left) = factors[-2:], origin[-2:]
    mapping = (column_factor, 0, left, 0, row_factor, top)
    fields: dict[str, Any] = {"base_transform": _compose(metadata.base_transform, mapping)}
    if metadata.transform or not (metadata.gcps or metadata.rpcs):
        fields["transform"] = _compose(metadata.transform, mapping)
    if metadata.pixel_size:
        fields["pixel_size"] = tuple(np.multiply(metadata.pixel_size, factors).tolist())
    if metadata.gcps:
        points = tuple(
            ((row - top) / row_factor, (column - left) / column_factor, *ground)
            for row, column, *ground in metadata.gcps[0]
        )
        fields["gcps"] = points, metadata.gcps[1]
    if metadata.rpcs:
        fields["rpcs"] = rpcs = dict(metadata.rpcs)
        for name, factor, offset in (("line", row_factor, top), ("samp", column_factor, left)):
            rpcs[f"{name}_off"] = (rpcs[f"{name}_off"] + 0.5 - offset) / factor - 0.5  # Of centers.
            rpcs[f"{name}_scale"] /= factor
    if metadata.extents:
        ends = np.transpose(
            [origin, np.add(origin, np.multiply(shape, factors))] / np.array(base_shape)
        )
        fields["extents"] = tuple(
            each and (each[0], *(each[1] + fractions * (each[2] - each[1])).tolist())
            for each, fractions in zip(metadata.extents, ends, strict=True)
        )
    return replace(metadata, **fields)
