"""
Supervoxels
===========

``channel_axis=None`` declares a gray volume, and ``spacing`` states that its slices are
twice as far apart as its pixels. A segment keeps its color from slice to slice.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_superpixels import CASSegmenter
from sklearn_superpixels.plotting import plot_outlines

rng = np.random.default_rng(0)
positions = np.moveaxis(np.indices((32, 96, 96)), 0, -1) * (2, 1, 1)
balls = [
    np.linalg.norm(positions - center, axis=-1) < 16
    for center in rng.uniform(15, (50, 80, 80), (7, 3))
]
volume = rng.poisson(30 + 50 * np.any(balls, axis=0)).astype(np.uint16)
[segmentation] = CASSegmenter(120, channel_axis=None, spacing=(2, 1, 1)).fit_transform([volume])

_, rows = plt.subplots(2, 3, figsize=(10, 6), layout="constrained")
colors = segmentation.paint(rng.random((segmentation.n_segments, 3)))
for (top, bottom), z in zip(rows.T, (12, 15, 18), strict=True):
    plot_outlines(segmentation, z=z, ax=top).set_title(f"slice {z}")
    bottom.imshow(colors[z])
    bottom.set_axis_off()
plt.show()
