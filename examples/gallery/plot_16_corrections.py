"""
An annotation loop
==================

With ``features="precomputed"`` each round reuses the table. ``fit_predict`` keeps every labeled
pixel, and splits a superpixel whose labels conflict, so a click corrects the area around it.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

from sklearn_superpixels import CASSegmenter, SuperpixelFeatures, SuperpixelPropagation
from sklearn_superpixels.datasets import make_scenes

[image], [truth] = make_scenes(1, random_state=2)
[segmentation] = CASSegmenter(100).fit_transform([image])
X = [(segmentation, SuperpixelFeatures("appearance").fit_transform([segmentation]))]
model = SuperpixelPropagation("precomputed")

clicks, mask = np.full(truth.shape, -1), np.full(truth.shape, -1)
_, axes = plt.subplots(1, 4, figsize=(12, 2.8), layout="constrained")
panels = dict(zip((2, 3, 4), axes[1:], strict=True))
for click_count in range(1, 5):
    # Click the pixel that lies furthest inside an error.
    depth = ndimage.distance_transform_edt(np.pad(mask != truth, 1))[1:-1, 1:-1]
    clicks.flat[depth.argmax()] = truth.flat[depth.argmax()]
    [mask] = model.fit_predict(X, [clicks])
    if ax := panels.get(click_count):
        ax.imshow(mask, cmap="Set2", vmin=0, vmax=7, interpolation="nearest")
        ax.plot(*np.nonzero(clicks >= 0)[::-1], "k+")
        ax.set_title(f"{click_count} clicks: {(mask == truth).mean():.1%} correct")
axes[0].imshow(image)
for ax in axes:
    ax.set_axis_off()
plt.show()
