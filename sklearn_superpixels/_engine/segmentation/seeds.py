"""Seed placement, and the map of local scales that dSLIC derives from structure."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.vector import LANES, store
from ..layout import AREA, Planes, RegionTable, Triple, X, Y, Z
from .grid import SeedGrid

INACTIVE = 1e12  # Every value of a center that no pixel should choose.


class ScaleMap(NamedTuple):
    """The factor on the seed step at each location."""

    scales: FloatArray  # (depth, height, width)
    cell: Triple  # The pixels that one entry covers.


@inline
def get_scale(scale_map: ScaleMap, z: float, y: float, x: float) -> float:
    scales, cell = scale_map
    depth, height, width = scales.shape
    return scales[
        min(int((z + 0.5) / cell[0]), depth - 1),
        min(int((y + 0.5) / cell[1]), height - 1),
        min(int((x + 0.5) / cell[2]), width - 1),
    ]


@kernel
def compute_scales(structure: Planes, strength: float) -> FloatArray:
    """``exp(strength * (mean f - f))``, where f is the one channel over its maximum."""
    disable_unrolling()
    depth, height, _, pitch = structure.shape
    peak, sums, count = 1e-30, 0.0, 0
    for z in range(depth):
        for y in range(height):
            for x in range(pitch):
                value = structure[z, y, 0, x]
                if value == value:
                    peak, sums, count = max(peak, value), sums + value, count + 1
    scales = np.empty((depth, height, pitch), np.float32)
    for z in range(depth):
        for y in range(height):
            for x in range(pitch):
                value = structure[z, y, 0, x]
                exponent = np.float32(strength * (sums / count - value) / peak)
                scales[z, y, x] = np.exp(exponent) if value == value else 1
    return scales


@inline
def get_line_position(index: int, count: int, size: int) -> float:
    """Return the position of one of `count` evenly spaced lines along an axis of `size` pixels."""
    return (index + 0.5) * size / count - 0.5


@kernel
def distribute_seeds(grid: SeedGrid, density: ScaleMap) -> tuple[IndexArray, FloatArray]:
    """Share the seeds among evenly spaced lines, for a density of ``1 / scale**2``.

    Returns the first seed of each line, then the total, and each line's cumulative density by cell.
    """
    disable_unrolling()
    (depth, height, width), n_lines = grid.cell_grid, grid.layers * grid.rows
    cell = density.cell
    n_cells = min(int(np.ceil(width / cell[2])), density.scales.shape[2])
    mass, total_mass = np.empty((n_lines, n_cells + 1)), 0.0
    for line in range(n_lines):
        z = get_line_position(line // grid.rows, grid.layers, depth)
        y = get_line_position(line % grid.rows, grid.rows, height)
        mass[line, 0] = 0.0
        for i in range(n_cells):
            scale = get_scale(density, z, y, i * cell[2])
            mass[line, i + 1] = mass[line, i] + min(cell[2], width - i * cell[2]) / (scale * scale)
        total_mass += mass[line, n_cells]
    line_starts, cumulative_mass = np.empty(n_lines + 1, np.int32), 0.0
    line_starts[0] = 0
    for line in range(n_lines):
        cumulative_mass += mass[line, n_cells]
        stop = int(grid.n_seeds * (cumulative_mass / total_mass) + 0.5)
        line_starts[line + 1] = max(stop, line_starts[line] + 1)
    return line_starts, mass


@kernel
def place_seeds(
    start: int,
    stop: int,
    grid: SeedGrid,
    line_starts: IndexArray,
    mass: FloatArray,
    cell_width: float,
    centers: RegionTable,
    next_seeds: LabelArray,
) -> None:
    """Write the positions of the seeds on some lines to `centers`, at quantiles of `mass`.

    ``next_seeds[line, 0, x]`` gets the line's first seed beyond column x, or its last plus 1.
    """
    disable_unrolling()
    depth, height, width = grid.cell_grid
    for line in range(start, stop):
        z = get_line_position(line // grid.rows, grid.layers, depth)
        y = get_line_position(line % grid.rows, grid.rows, height)
        first, count = line_starts[line], line_starts[line + 1] - line_starts[line]
        mass_per_seed, cell, column = mass[line, mass.shape[1] - 1] / count, 0, 0
        parity = (line // grid.rows + line % grid.rows) & 1
        offset = 0.5 + grid.stagger * (parity - 0.5)
        for k in range(first, first + count + 1):
            x = float(next_seeds.shape[2] - LANES - 1)
            if k < first + count:
                quantile = mass_per_seed * (k - first + offset)
                while mass[line, cell + 1] < quantile:
                    cell += 1
                fraction = (quantile - mass[line, cell]) / (mass[line, cell + 1] - mass[line, cell])
                x = cell * cell_width + fraction * min(cell_width, width - cell * cell_width) - 0.5
                centers[0, k, Z], centers[0, k, Y], centers[0, k, X] = z, y, x
            while column <= x:  # The next seed overwrites the excess.
                store(next_seeds, (line, 0, column), k)
                column += LANES
            column = int(x + 1)


@inline
def compute_span(center: float, search_radius: float, size: int) -> tuple[int, int]:
    """The range of pixels on one axis that lie within `search_radius` of `center`."""
    return int(np.ceil(max(center - search_radius, 0.0))), int(
        min(center + search_radius + 1.0, float(size))
    )


@kernel
def initialize_centers(
    start: int, stop: int, planes: Planes, search_radius: Triple, centers: RegionTable
) -> None:
    """Give each center the features of the pixel at its position.

    A center on no-data moves to the nearest valid pixel within half its search radius. If there is
    none it becomes inactive, like the last row.
    """
    disable_unrolling()
    depth, height, n_channels, pitch = planes.shape
    for k in range(start, stop):
        sz, sy, sx = centers[0, k, Z] + 0.0, centers[0, k, Y] + 0.0, centers[0, k, X] + 0.0
        pz, py, px = int(sz + 0.5), int(sy + 0.5), int(sx + 0.5)
        nearest = 0.0 if k < centers.shape[1] - 1 else np.inf
        if nearest == 0 and np.isnan(planes[pz, py, 0, px]):
            nearest = np.inf
            z0, z1 = compute_span(sz, search_radius[0] / 2 + 0.5, depth)
            y0, y1 = compute_span(sy, search_radius[1] / 2 + 0.5, height)
            x0, x1 = compute_span(sx, search_radius[2] / 2 + 0.5, pitch)
            for z in range(z0, z1):
                for y in range(y0, y1):
                    for x in range(x0, x1):
                        distance = (z - sz) * (z - sz) + (y - sy) * (y - sy) + (x - sx) * (x - sx)
                        if distance < nearest and not np.isnan(planes[z, y, 0, x]):
                            nearest, pz, py, px = distance, z, y, x
            centers[0, k, Z], centers[0, k, Y], centers[0, k, X] = pz, py, px
        for c in range(n_channels):
            value = planes[pz, py, c, px] if nearest < np.inf else INACTIVE
            centers[np.uintp(1 + (c >> 2)), np.uintp(k), np.uintp(c & 3)] = value
        for axis in range(AREA if nearest == np.inf else 0):
            centers[0, k, axis] = INACTIVE
