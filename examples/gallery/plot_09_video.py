"""
Video with a warm start
=======================

With ``init=previous``, the previous frame's labels move with the scene, and change only where the
new frame contradicts them. The camera pans here; the shaded segments have the same labels in
every frame.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

from sklearn_superpixels import DSLICSegmenter
from sklearn_superpixels.plotting import plot_outlines

photo = load_sample_image("flower.jpg")
frames = [photo[60:380, 40 + 4 * t : 480 + 4 * t] for t in range(21)]
segmentations, previous = [], None
for frame in frames:
    [previous] = DSLICSegmenter(120, init=previous).fit_transform([frame])
    segmentations.append(previous)

_, axes = plt.subplots(1, 3, figsize=(12, 3.3), layout="constrained")
highlighted = np.where(np.arange(120) % 8 == 0, np.arange(120), np.nan)
for ax, t in zip(axes, (0, 10, 20), strict=True):
    plot_outlines(segmentations[t], color="white", ax=ax).set_title(f"frame {t}")
    ax.imshow(segmentations[t].paint(highlighted), cmap="hsv", alpha=0.7, interpolation="nearest")
plt.show()
