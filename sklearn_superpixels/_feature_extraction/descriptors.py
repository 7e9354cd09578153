"""The feature groups of `SuperpixelFeatures`: columns derived from per-region measurements."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._core.regions import make_transition_matrix
from .._utils.arrays import FloatArray
from .measurements import DARK_OFFSET, TEXTURE_FILTERS, Columns

TEXTURE_EPSILON = 0.05  # Added to the denominator of texture ratios, in units of lightness.
WALK_LENGTHS = frozendict(near=2, far=8)  # Steps of the random walk on the adjacency graph.


def _derive_color(color: Columns) -> Columns:
    """Add functions of the mean color that are less sensitive to shading."""
    if not {"L_mean", "a_mean", "b_mean"} <= color.keys():
        return color
    a, b, lightness = color["a_mean"], color["b_mean"], np.maximum(color["L_mean"], 0) + DARK_OFFSET
    return {
        **color,
        "chroma": np.hypot(a, b),
        "hue": np.arctan2(b, a),
        "a_by_L": a / lightness,
        "b_by_L": b / lightness,
    }


def _derive_texture(responses: Columns) -> Columns:
    """Compute the texture energy at each scale, and ratios that are invariant to contrast."""
    values = np.array(list(responses.values()))
    by_scale = values.reshape(-1, len(TEXTURE_FILTERS), values.shape[1])
    horizontal, rising, vertical, falling, spot = by_scale.swapaxes(0, 1)
    energy = (horizontal + rising + vertical + falling) / 4
    inverse_energy = 1 / (energy + TEXTURE_EPSILON)
    descriptors = {
        "energy": energy,
        "upright": (horizontal - vertical) * inverse_energy,
        "slant": (falling - rising) * inverse_energy,
        "grid": (rising + falling - horizontal - vertical) * inverse_energy,
        "spots": spot * inverse_energy,
        "growth": [None, *(energy[1:] * inverse_energy[:-1])],
    }
    return {
        f"texture_{2**scale}_{name}": column
        for name, columns in descriptors.items()
        for scale, column in enumerate(columns)
        if column is not None
    }


def _average(weights: sparse.csr_array | FloatArray, values: FloatArray) -> FloatArray:
    """Return the mean of `values` under each row of `weights`, which sums to 1, skipping NaN."""
    means = weights @ values
    if np.isnan(means).any():
        is_missing = np.isnan(values)
        with np.errstate(invalid="ignore"):
            means = (weights @ np.where(is_missing, 0, values)) / (weights @ ~is_missing)
    return np.asarray(means)


def _average_over_walks(
    values: FloatArray, adjacency: sparse.csr_array, prefixes: Sequence[str]
) -> list[FloatArray]:
    """Average the rows of `values` over the end points of the named random walks."""
    lengths = [WALK_LENGTHS[prefix] for prefix in prefixes]
    transition, blocks = make_transition_matrix(adjacency), []
    for step in range(1, max(lengths) + 1):
        values = _average(transition, values)
        blocks += [values] if step in lengths else []
    return blocks


def _add_walk_averages(
    columns: Columns, adjacency: sparse.csr_array, prefixes: Sequence[str]
) -> Columns:
    blocks = _average_over_walks(np.column_stack([*columns.values()]), adjacency, prefixes)
    return columns | {
        f"{prefix}_{name}": column
        for prefix, block in zip(prefixes, blocks, strict=True)
        for name, column in zip(columns, block.T, strict=True)
    }


def _derive_context(
    color: Columns, responses: Columns, size: Columns, adjacency: sparse.csr_array
) -> Columns:
    """Average color and texture over the end points of random walks, and over the image."""
    areas = size["pixel_count"]
    values = np.column_stack([*color.values(), *responses.values()])
    blocks = _average_over_walks(values, adjacency, tuple(WALK_LENGTHS))
    image_mean = _average((areas / areas.sum())[None], values)

    stacked, row_count = np.vstack([*blocks, image_mean]).T.copy(), len(areas)
    columns = {
        **_derive_color(dict(zip(color, stacked[: len(color)], strict=True))),
        **_derive_texture(dict(zip(responses, stacked[len(color) :], strict=True))),
    }
    context = {
        f"{prefix}_{name}": column[i * row_count : (i + 1) * row_count]
        for i, prefix in enumerate(WALK_LENGTHS)
        for name, column in columns.items()
    }
    return context | {
        f"image_{name}": column[-1:].repeat(row_count) for name, column in columns.items()
    }


class FeatureGroup(NamedTuple):
    """How the columns of one group are computed."""

    measurements: tuple[str, ...]  # Keys of MEASUREMENTS; `derive` takes them in this order.
    derive: Callable[..., Columns] = dict
    needs_adjacency: bool = False  # If so, the adjacency matrix is the last argument of `derive`.


GROUPS = frozendict(
    color=FeatureGroup(("color",), _derive_color),
    bands=FeatureGroup(("bands",)),
    histogram=FeatureGroup(("histogram",)),
    texture=FeatureGroup(("texture",), _derive_texture),
    filters=FeatureGroup(
        ("filters",), partial(_add_walk_averages, prefixes=["near"]), needs_adjacency=True
    ),
    components=FeatureGroup(
        ("components",), partial(_add_walk_averages, prefixes=["near", "far"]), needs_adjacency=True
    ),
    shape=FeatureGroup(("shape",)),
    position=FeatureGroup(("position",)),
    context=FeatureGroup(("color", "texture", "size"), _derive_context, needs_adjacency=True),
)

# The groups of each preset, by `ImageKind.category`.
DEFAULT_GROUPS = ("color", "histogram", "texture", "shape", "position", "context")
PRESETS = frozendict(
    auto=frozendict(
        color=DEFAULT_GROUPS,
        gray=(*DEFAULT_GROUPS, "filters"),
        bands=DEFAULT_GROUPS,
        spectra=("components",),
    ),
    single=frozendict(
        color=DEFAULT_GROUPS,
        gray=("color", "filters"),
        bands=DEFAULT_GROUPS,
        spectra=("components",),
    ),
    appearance=frozendict(
        color=("color", "texture"),
        gray=("color", "filters"),
        bands=("color", "texture"),
        spectra=("components",),
    ),
)
