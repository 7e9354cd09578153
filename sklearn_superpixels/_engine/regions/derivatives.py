"""Gradient magnitudes and Hessian eigenvalues, summed over regions."""

import numpy as np

from ..._utils.arrays import FloatArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.vector import LANES, Vector, is_number, load, maximum, minimum, sqrt, store, where
from ..layout import Planes, Runs, Triple
from .runs import sum_run

# The value, the gradient magnitude, and the largest and smallest eigenvalue of the Hessian.
N_RESPONSES = 4


@inline
def _zero_if_missing(value: Vector) -> Vector:
    return where(is_number(value), value, 0.0)


@inline
def _differentiate(
    image: FloatArray, z: int, y: int, x: int, dz: int, dy: int, dx: int
) -> tuple[Vector, Vector]:
    """Return the first and second central differences along (dz, dy, dx); 0 beside no-data."""
    center = load(image, (z, y, x))
    forward = load(image, (z + dz, y + dy, x + dx)) - center
    backward = center - load(image, (z - dz, y - dy, x - dx))
    return _zero_if_missing((forward + backward) * 0.5), _zero_if_missing(forward - backward)


@inline
def _differentiate_mixed(
    image: FloatArray, z: int, y: int, x: int, dz: int, dy: int, dx: int
) -> Vector:
    """Return the mixed second difference along the two axes of the diagonal (dz, dy, dx)."""
    my, mx = (-dy, 0) if dx == 0 else (dy, -dx)  # The other diagonal.
    front = load(image, (z + dz, y + dy, x + dx)) - load(image, (z + dz, y + my, x + mx))
    back = load(image, (z - dz, y - dy, x - dx)) - load(image, (z - dz, y - my, x - mx))
    return _zero_if_missing((front + back) * 0.25)


@inline
def _solve_cubic(r: Vector) -> Vector:
    """Return ``cos(arccos(r) / 3)``, the largest root of ``4 c^3 - 3 c = r``, to 1e-5."""
    s = sqrt(minimum(maximum(r * 0.5 + 0.5, 0.0), 1.0))
    return (
        (((0.0041547 * s - 0.0191372) * s + 0.0475680) * s - 0.1098177) * s + 0.5772315
    ) * s + 0.5000026


@inline
def _compute_extreme_eigenvalues(
    zz: Vector, yy: Vector, xx: Vector, zy: Vector, zx: Vector, yx: Vector
) -> tuple[Vector, Vector]:
    """Return the largest and smallest eigenvalue of a symmetric 3x3 matrix, in closed form."""
    mean = (zz + yy + xx) * (1 / 3)
    zz, yy, xx = zz - mean, yy - mean, xx - mean
    p = sqrt((zz * zz + yy * yy + xx * xx) * (1 / 6) + (zy * zy + zx * zx + yx * yx) * (1 / 3))
    determinant = zz * (yy * xx - yx * yx) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
    r = determinant / maximum(p * p * p * 2.0, 1e-30)
    return mean + p * 2.0 * _solve_cubic(r), mean - p * 2.0 * _solve_cubic(0.0 - r)


@kernel
def sum_derivatives(image: FloatArray, gains: Triple, runs: Runs, sums: FloatArray) -> None:
    """Add the responses of each region's pixels to its row of `sums` (count, N_RESPONSES).

    `image` is one channel with a border of NaN: a row, LANES columns and, in a volume only, a
    slice on each side. `gains` holds the factor on a first difference along each axis.
    """
    disable_unrolling()
    is_volume, height, pitch = len(image) > 1, image.shape[1] - 2, image.shape[2] - 2 * LANES
    (gain_z, gain_y, gain_x), (row_starts, stops, ids) = gains, runs
    responses: Planes = np.empty((1, 1, N_RESPONSES, pitch), np.float32)
    for row in range(len(row_starts) - 1):
        z, y = row // height + is_volume, row % height + 1
        for column in range(0, pitch, LANES):
            x = column + LANES
            dy, yy = _differentiate(image, z, y, x, 0, 1, 0)
            dx, xx = _differentiate(image, z, y, x, 0, 0, 1)
            yy, xx = yy * (gain_y * gain_y), xx * (gain_x * gain_x)
            yx = _differentiate_mixed(image, z, y, x, 0, 1, 1) * (gain_y * gain_x)
            squared_gradient = dy * dy * (gain_y * gain_y) + dx * dx * (gain_x * gain_x)
            if is_volume:
                dz, zz = _differentiate(image, z, y, x, 1, 0, 0)
                zy = _differentiate_mixed(image, z, y, x, 1, 1, 0) * (gain_z * gain_y)
                zx = _differentiate_mixed(image, z, y, x, 1, 0, 1) * (gain_z * gain_x)
                squared_gradient += dz * dz * (gain_z * gain_z)
                largest, smallest = _compute_extreme_eigenvalues(
                    zz * (gain_z * gain_z), yy, xx, zy, zx, yx
                )
            else:
                mean, radius = (yy + xx) * 0.5, sqrt((yy - xx) * (yy - xx) * 0.25 + yx * yx)
                largest, smallest = mean + radius, mean - radius
            store(responses, (0, 0, 0, column), load(image, (z, y, x)))
            store(responses, (0, 0, 1, column), sqrt(squared_gradient))
            store(responses, (0, 0, 2, column), largest)
            store(responses, (0, 0, 3, column), smallest)
        stop = 0
        for run in range(row_starts[row], row_starts[row + 1] - 1):
            start, stop, k = stop, stops[np.uintp(run)], ids[np.uintp(run)]
            for i in range(N_RESPONSES if k >= 0 else 0):
                sums[np.uintp(k), i] += sum_run(responses, 0, 0, i, start, stop)
