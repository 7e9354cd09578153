"""Oriented texture filters, summed over regions."""

import numpy as np

from ..._utils.arrays import FloatArray
from ..filters.neighborhood import MARGIN, absolute, fill_margins, load_difference
from ..jit import disable_unrolling, kernel
from ..jit.vector import LANES, load, splat, store
from ..layout import Planes, Runs
from .runs import sum_run

N_FILTERS = 5  # Of oriented texture: four directions, and spots.


@kernel
def filter_oriented_texture(
    planes: Planes, step: int, runs: Runs, sums: FloatArray, smoothed: Planes
) -> None:
    """Filter the first channel at one scale, with the 8 neighbors at distance `step` <= MARGIN.

    Adds to each region's row of `sums` the absolute differences along 0, 45, 90 and 135 degrees and
    against the ring. `smoothed` receives the binomial mean, which is the next scale's input.
    """
    disable_unrolling()
    (depth, height, _, pitch), (row_starts, stops, ids) = planes.shape, runs
    luminance = np.empty((3, MARGIN + pitch + MARGIN), np.float32)
    responses = np.empty((1, 1, N_FILTERS, pitch), np.float32)
    fill_margins(luminance)
    for z in range(depth):
        for y in range(height):
            for row in range(3):
                source = y + (row - 1) * step
                for x in range(0, pitch, LANES):
                    values = (
                        load(planes, (z, source, 0, x)) if 0 <= source < height else splat(np.nan)
                    )
                    store(luminance, (row, MARGIN + x), values)
            for x in range(0, pitch, LANES):
                left, column, right = MARGIN + x - step, MARGIN + x, MARGIN + x + step
                center = load(luminance, (1, column))
                n, s = (
                    load_difference(luminance, 0, column, center),
                    load_difference(luminance, 2, column, center),
                )
                w, e = (
                    load_difference(luminance, 1, left, center),
                    load_difference(luminance, 1, right, center),
                )
                nw, ne = (
                    load_difference(luminance, 0, left, center),
                    load_difference(luminance, 0, right, center),
                )
                sw, se = (
                    load_difference(luminance, 2, left, center),
                    load_difference(luminance, 2, right, center),
                )
                ring = ((n + s) + (w + e)) * (1 / 8) + ((nw + ne) + (sw + se)) * (1 / 16)
                store(responses, (0, 0, 0, x), absolute(e - w))
                store(responses, (0, 0, 1, x), absolute(ne - sw))
                store(responses, (0, 0, 2, x), absolute(n - s))
                store(responses, (0, 0, 3, x), absolute(nw - se))
                store(responses, (0, 0, 4, x), absolute(ring))
                store(smoothed, (z, y, 0, x), center + ring)
            stop = 0
            for run in range(row_starts[z * height + y], row_starts[z * height + y + 1] - 1):
                start, stop, k = stop, stops[np.uintp(run)], ids[np.uintp(run)]
                for i in range(N_FILTERS if k >= 0 else 0):
                    sums[np.uintp(k), i] += sum_run(responses, 0, 0, i, start, stop)
