"""A picture of a class map over its image, with a legend."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._core.rendering import render_image
from .._core.segmentation import Segmentation
from .._io.classes import make_color
from .._io.writing import write_bytes
from .._utils.arrays import ImageArray
from .._utils.validation import import_extra
from ..tiling._classify import ClassTile

MIN_SIDE, MAX_SIDE = 800, 2048  # Of the picture, in pixels.
MAX_BANDS = 12  # Evenly spaced bands that stand for all.
OPACITY = 0.4
LEGEND_ROWS = 30
DPI = 100


class ClassOverlay:
    """Collects evenly spaced pixels from the tiles of an image of `shape`."""

    def __init__(self, shape: tuple[int, ...], is_color: bool) -> None:
        self._step, self._is_color = math.ceil(max(shape) / MAX_SIDE), is_color
        self._indices = np.empty([math.ceil(size / self._step) for size in shape], np.int32)
        self._values: ImageArray | None = None

    def add_tile(self, tile: ClassTile) -> None:
        step = self._step
        source = tuple(slice(-span.start % step, None, step) for span in tile.window)
        target = tuple(slice(-(-span.start // step), -(-span.stop // step)) for span in tile.window)
        values = tile.values[*source, :: math.ceil(tile.values.shape[2] / MAX_BANDS)]
        if self._values is None:
            self._values = np.ma.masked_all((*self._indices.shape, values.shape[2]), values.dtype)
        self._values[target], self._indices[target] = values, tile.indices[source]

    def write_picture(self, path: Path, names: Sequence[str]) -> None:
        figure_module, patches = (
            import_extra(f"matplotlib.{n}", "plot") for n in ("figure", "patches")
        )
        indices, colors = self._indices, np.array(list(map(make_color, range(len(names)))))
        options = {"channel_axis": -1, "convert2lab": self._is_color}
        picture = render_image(Segmentation.from_labels(indices, self._values, **options))  # type: ignore[arg-type]
        opacity = np.full(indices.shape, OPACITY, np.float32)
        opacity[:-1][indices[:-1] != indices[1:]] = opacity[:, :-1][
            indices[:, :-1] != indices[:, 1:]
        ] = 1
        picture[..., :3] = picture[..., :3] + opacity[..., None] * (
            colors[indices] - picture[..., :3]
        )
        zoom = math.ceil(MIN_SIDE / max(indices.shape))
        figure = figure_module.Figure(np.multiply(indices.shape[::-1], zoom / DPI), DPI)
        axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
        axes.imshow(picture, interpolation="nearest")
        legend = axes.legend(
            [patches.Patch(color=color / 255) for color in colors],
            names,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=math.ceil(len(names) / LEGEND_ROWS),
            frameon=False,
            fontsize=zoom * max(indices.shape) / 55,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        figure.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
        write_bytes(path, buffer.getbuffer())
