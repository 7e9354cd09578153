"""Resolution of `channel_axis`, for plain arrays and for the named axes of a file."""

from numbers import Integral
from typing import Any

from .._utils.validation import InvalidParameter

type ChannelAxis = int | str | None  # A string is "auto" or a dimension name.
type Shape = tuple[int, ...]


def is_auto(channel_axis: Any) -> bool:
    return isinstance(channel_axis, str) and channel_axis == "auto"


def check_channel_axis(channel_axis: Any) -> None:
    if channel_axis is None or is_auto(channel_axis):
        return
    if isinstance(channel_axis, bool) or not isinstance(channel_axis, Integral):
        raise InvalidParameter(
            "channel_axis must be 'auto', an axis, None or, for a DataArray, a dimension name; "
            f"got {channel_axis!r}."
        )


def get_spatial_shape(shape: Shape, axis: int | None) -> Shape:
    return tuple(shape) if axis is None else (*shape[:axis], *shape[axis + 1 :])


def find_channel_axis(
    shape: Shape, channel_axis: Any, spatial_shape: Shape | None = None
) -> int | None:
    """Return the channel axis of an array of `shape`. An ambiguous shape is an error.

    With "auto", a known `spatial_shape` selects the axis that it lacks.
    """
    check_channel_axis(channel_axis)
    ndim = len(shape)
    if not 2 <= ndim <= (3 if channel_axis is None else 4):
        raise ValueError(
            f"An image has 2 or 3 spatial axes and at most one of channels; got shape {shape} "
            f"with channel_axis={channel_axis!r}."
        )
    if 0 in shape:
        raise ValueError(f"The image is empty: its shape is {shape}.")
    if ndim == 2 or channel_axis is None:
        return None
    if not is_auto(channel_axis):
        if not -ndim <= channel_axis < ndim:
            raise InvalidParameter(f"channel_axis={channel_axis} is not an axis of shape {shape}.")
        return int(channel_axis % ndim)
    if spatial_shape is not None:
        for axis in (None, ndim - 1, *range(ndim - 1)):
            if get_spatial_shape(shape, axis) == spatial_shape:
                return axis
    if ndim == 3 and shape[2] <= 4:
        return 2
    volume = "channel_axis=None for a gray volume" if ndim == 3 else "an estimator for a batch"
    raise ValueError(
        f"Shape {shape} is ambiguous. Use channel_axis=-1 if the channels are "
        f"last, channel_axis=0 if they are first, or {volume}."
    )


def find_file_channel_axes(
    axes: str, shape: Shape, channel_axis: Any, spatial_shape: Shape | None = None
) -> list[int]:
    """Return the axes of a file that hold channels. `axes` has tifffile's letter for each axis.

    C and S are always channels. Any axis but those and Z, Y and X is an extra axis, such as
    time, which only `channel_axis` or a known `spatial_shape` can assign to depth or channels.
    """
    is_single_frame = axes[0] in "QI" and shape[0] == 1 and axes[1:] in ("YX", "YXS", "SYX")
    if is_single_frame and is_auto(channel_axis) and len(spatial_shape or ()) != 3:
        channel_axis = 0
    if set(axes) <= set("QIYX"):  # Unnamed axes: the file is a plain array.
        axis = find_channel_axis(shape, channel_axis, spatial_shape)
        return [] if axis is None else [axis]
    channel_axes = [axis for axis, name in enumerate(axes) if name in "CS"]
    extra_axes = [axis for axis, name in enumerate(axes) if name not in "CSZYX"]
    selected = channel_axis % len(axes) if isinstance(channel_axis, Integral) else channel_axis
    if not extra_axes:
        return [0] if axes == "ZYX" and selected == 0 else channel_axes
    n_spatial_axes = len(axes) - len(channel_axes)
    if is_auto(selected) and spatial_shape is not None:
        selected = None if len(spatial_shape) == n_spatial_axes else extra_axes[0]
    if extra_axes == [selected]:
        return sorted(channel_axes + extra_axes)
    if n_spatial_axes == 3 and (selected is None or selected in channel_axes):
        return channel_axes
    choices = ["pass its frames as a batch"]
    if len(extra_axes) == 1:
        choices.insert(0, f"use channel_axis={extra_axes[0]} to read it as channels")
    if n_spatial_axes == 3:
        choices.insert(0, "use channel_axis=None to read it as depth")
    raise ValueError(
        f"it has axes {axes} of shape {shape}, and channel_axis={channel_axis!r} leaves axis "
        f"{axes[extra_axes[0]]} unassigned: {', or '.join(choices)}."
    )
