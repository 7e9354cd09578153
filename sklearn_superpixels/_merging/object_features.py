"""The further input features of a regressor that is trained for objects.

Large regions are mixtures, which histograms describe better than means. And a dark line, such as
a membrane, still marks their border after one of them has absorbed it.
"""

import numpy as np

from .._engine import MergeContext
from .._utils.arrays import FloatArray, IndexArray

N_WORDS = 32  # The bins of a histogram: clusters of the image's segments by color and texture.
N_ITERATIONS, MAX_SAMPLES = 2, 4096  # Of their soft k-means.
TEXTURE_WEIGHT = 12.0
COARSE_SIGMA, COARSE_GAP = 3.0, 5
N_COLUMNS = 13  # Six from `measure_borders`, and seven from `compare_histograms`.


def _assign_words(points: FloatArray, words: FloatArray) -> FloatArray:
    distances = np.square(words).sum(axis=1) - 2 * np.einsum("nc,kc->nk", points, words)
    nearest = distances.min(axis=1, keepdims=True)
    width = max(nearest.mean() + np.square(points).sum(axis=1).mean(), 0) + 1e-3
    shares = np.exp(np.maximum((nearest - distances) / width, -20))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def compute_histograms(colors: FloatArray, energies: FloatArray) -> FloatArray:
    """Return each segment's share in each word, whose mean over a region is its histogram."""
    points = np.hstack([colors, TEXTURE_WEIGHT * np.log(energies + 1)], dtype=np.float32)
    points -= points.mean(axis=0)
    samples = points[:: 1 + len(points) // MAX_SAMPLES]
    words = samples[np.linspace(0, len(samples) - 1, N_WORDS).astype(int)]
    for _ in range(N_ITERATIONS):
        shares = _assign_words(samples, words)
        words = np.einsum("nk,nc->kc", shares, samples) / shares.sum(axis=0)[:, None]
    return _assign_words(points, words)


def measure_borders(context: MergeContext) -> list[FloatArray]:
    """Return the luminance on both sides of each border, and its coarsest and finest contrasts."""
    regions, count = context.regions, context.n_luminance_channels
    luminance = np.maximum(context.statistics.mean[:, :count].mean(axis=1), 0)
    blurred = context.planes.blur(COARSE_SIGMA, context.spacing)
    return [
        *np.sort(luminance[regions.edges.pairs.T], axis=0),
        *regions.compute_border_contrast(blurred, count, COARSE_GAP),
        *regions.compute_border_contrast(context.planes, count, 0),
    ]


def compare_histograms(
    histograms: FloatArray, areas: FloatArray, small: IndexArray, large: IndexArray
) -> list[FloatArray]:
    """Return the overlaps, cross-entropies and entropies of the pairs of regions."""
    first, second = histograms.take(small, 0), histograms.take(large, 0)
    products, logs = first * second, np.log(np.array([first, second]) + 1e-3)
    background = (np.einsum("n,nk->k", areas, histograms) / areas.sum() + 1e-4).astype(np.float32)
    return [
        np.einsum("ek->e", np.sqrt(products)),
        np.log(np.einsum("ek->e", products) + 1e-4),
        np.log(np.einsum("ek,k->e", products, 1 / background) + 1e-2),
        *np.einsum("ek,jek->je", first, logs),
        *np.einsum("ek,jek->je", second, logs),
    ]
