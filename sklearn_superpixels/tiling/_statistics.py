"""The first pass over a large image: statistics that all tiles share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.pixels import as_pixels, has_opaque_alpha
from .._engine import (
    N_SAMPLES,
    ChannelRole,
    EngineInput,
    NamedChannels,
    compute_value_range,
    get_sample_indices,
    sample_pixels,
)
from .._feature_extraction.windowed import drop_last_channel
from .._io.metadata import Pixels
from .._utils.arrays import CountArray, FloatArray, ImageArray, IndexArray
from ._tiles import Task, TileGrid
from ._windows import Source, get_origin, get_shape

N_FALLBACK_SAMPLES = 16  # Per tile, for an image that is mostly no-data.


@dataclass(frozen=True)
class WindowReader:
    """Converts any window of one image to `Pixels` with the same channels."""

    channel_axis: int | None
    drops_alpha: bool = False
    # For the output of pixel-feature steps: the value range, if any, of each channel by name.
    feature_ranges: Mapping[str, tuple[float, float] | None] | None = None
    feature_roles: tuple[ChannelRole, ...] = ()

    def read_pixels(self, values: ImageArray) -> Pixels:
        if self.drops_alpha:  # First, or alpha alone would make a pixel valid.
            values = drop_last_channel(values, self.channel_axis)
        return as_pixels(values, self.channel_axis, drop_alpha=False)

    def make_input(self, pixels: Pixels) -> EngineInput:
        if (ranges := self.feature_ranges) is None:
            return pixels
        channels = {
            name: pixels.values[..., i].reshape(pixels.shape) for i, name in enumerate(ranges)
        }
        value_ranges = {name: pair for name, pair in ranges.items() if pair}
        return NamedChannels(pixels, channels, value_ranges, self.feature_roles)


class TileStatistics(NamedTuple):
    n_valid: int
    first_valid: IndexArray  # The position of the first valid pixel within the tile.
    samples: ImageArray  # The tile's part of the sample of the whole image; masked where missing.
    fallback_samples: ImageArray
    value_ranges: FloatArray  # (n_channels, 2); NaN for a band that is missing throughout.
    alpha: float  # The last channel's value if it may be an opaque alpha, else NaN.
    has_missing_bands: bool


def _compute_tile_statistics(
    reader: WindowReader, sample_positions: IndexArray, tile: ImageArray
) -> TileStatistics:
    pixels = reader.read_pixels(tile)
    values, valid, index = pixels.values, pixels.valid, tuple(sample_positions.T)
    samples = np.ma.masked_array(
        values[index], pixels.missing is not None and pixels.missing[index]
    )
    fallback = sample_pixels(pixels)[:: N_SAMPLES // N_FALLBACK_SAMPLES].astype(values.dtype)
    is_absent = np.zeros(pixels.n_channels, bool)
    if pixels.missing is not None:
        is_absent = pixels.missing.all(axis=(0, 1, 2), where=valid is None or valid[..., None])
    return TileStatistics(
        n_valid=math.prod(pixels.shape) if valid is None else int(np.count_nonzero(valid)),
        first_valid=np.array(
            np.unravel_index(0 if valid is None else valid.argmax(), pixels.shape)
        ),
        samples=samples if valid is None else samples[valid[index]],
        fallback_samples=np.ma.masked_array(fallback, np.tile(is_absent, (len(fallback), 1))),
        value_ranges=np.where(is_absent[:, None], np.nan, compute_value_range(pixels, joint=False)),
        alpha=float(fallback[0, -1]) if has_opaque_alpha(values, valid) else math.nan,
        has_missing_bands=pixels.missing is not None,
    )


@dataclass(frozen=True)
class ImageStatistics:
    """What the first pass measures of the whole image."""

    reader: WindowReader
    valid_counts: CountArray  # Pixels with data in each tile.
    valid_positions: IndexArray  # (n_tiles_with_data, ndim): one valid pixel of each.
    samples: ImageArray  # (n_samples, n_channels), as they would be taken in memory.
    tile_ranges: FloatArray  # (n_tiles_with_data, n_channels, 2)
    has_alpha: bool  # Whether the last channel is an alpha that is opaque in every tile.
    has_missing_bands: bool

    @property
    def n_channels(self) -> int:
        return int(self.samples.shape[1])

    @property
    def sample(self) -> Pixels:
        if len(self.samples) == 0:
            return Pixels(np.asarray(self.samples)[None, None], None, (1, 0))
        return as_pixels(self.samples[None], -1, drop_alpha=False)

    def select_bands(self, bands: Sequence[int] | slice) -> ImageStatistics:
        return replace(self, samples=self.samples[:, bands], tile_ranges=self.tile_ranges[:, bands])

    def compute_value_range(self, joint: bool) -> FloatArray:
        """Return the sample's range or, where that is empty, one that spans the tiles' ranges."""
        ranges, axes = compute_value_range(self.sample, joint), (0, 1) if joint else 0
        lows = np.nan_to_num(np.fmin.reduce(self.tile_ranges[..., 0], axes))
        highs = np.nan_to_num(np.fmax.reduce(self.tile_ranges[..., 1], axes))
        ranges = np.where(ranges[:, :1] < ranges[:, 1:], ranges, np.stack([lows, highs], axis=-1))
        ranges[:, 1] += (ranges[:, 0] == ranges[:, 1]) * np.maximum(np.abs(ranges[:, 0]), 1)
        return ranges


def compute_image_statistics(
    grid: TileGrid, source: Source, reader: WindowReader
) -> ImageStatistics:
    """Read every tile of `source` once."""
    volume_shape, tasks = (1, *grid.shape)[-3:], []
    indices = get_sample_indices(math.prod(volume_shape))
    positions = np.transpose(np.unravel_index(indices, volume_shape))
    for window in grid.windows:
        offsets = positions - (0, *get_origin(window))[-3:]
        is_inside = ((offsets >= 0) & (offsets < (1, *get_shape(window))[-3:])).all(axis=1)
        function = partial(_compute_tile_statistics, reader, offsets[is_inside])
        tasks.append(Task(function, window, (source,)))
    all_tiles: list[TileStatistics] = list(grid.run_tasks(tasks, "sampling"))
    valid_counts = np.array([tile.n_valid for tile in all_tiles])
    tile_indices = np.flatnonzero(valid_counts).tolist() or [0]
    tiles = [all_tiles[index] for index in tile_indices]

    samples = np.ma.concatenate([tile.samples for tile in tiles])
    if len(samples) < N_SAMPLES // 2:
        samples = np.ma.concatenate([samples, *(tile.fallback_samples for tile in tiles)])
    return ImageStatistics(
        reader=reader,
        valid_counts=valid_counts,
        valid_positions=np.array(
            [all_tiles[i].first_valid + get_origin(grid.windows[i]) for i in tile_indices]
        ),
        samples=samples,
        tile_ranges=np.array([tile.value_ranges for tile in tiles]),
        has_alpha=all(tile.alpha == tiles[0].alpha for tile in tiles),
        has_missing_bands=any(tile.has_missing_bands for tile in tiles),
    )


def drop_alpha(statistics: ImageStatistics, grid: TileGrid, source: Source) -> ImageStatistics:
    """Return the statistics of `source` without its alpha channel, if it has one."""
    if not statistics.has_alpha:
        return statistics
    reader = replace(statistics.reader, drops_alpha=True)
    if statistics.has_missing_bands:  # Pixels that had only alpha are now no-data.
        return compute_image_statistics(grid, source, reader)
    return replace(statistics.select_bands(slice(-1)), reader=reader)
