"""
Learned superpixels
===================

Low-contrast shapes lie under high-contrast illumination patches. With few segments, CAS outlines
the illumination. Fitted on masks, the learned segmenter outlines the shapes.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

from sklearn_superpixels import CASSegmenter, make_learned_segmenter
from sklearn_superpixels.datasets import make_scenes
from sklearn_superpixels.plotting import plot_outlines

rng = np.random.default_rng(0)
images, masks = [], make_scenes(21, (120, 160), n_classes=2, random_state=0)[1]
for mask in masks:
    illumination = 70 + 110 * (gaussian_filter(rng.normal(size=mask.shape), 7) > 0)
    images.append(
        rng.normal(illumination[..., None] + mask[..., None] * [8, -3, 0], 4).astype("u1")
    )

_, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
axes[0].imshow(masks[0], cmap="gray")
axes[0].set_title("the mask of a new scene")
axes[0].set_axis_off()
models = {"CAS": CASSegmenter(12), "learned": make_learned_segmenter(12)}
for ax, (name, model) in zip(axes[1:], models.items(), strict=True):
    [segmentation] = model.fit(images[1:], masks[1:]).transform(images[:1])
    plot_outlines(segmentation, ax=ax).set_title(
        f"{name}: ASA {model.score(images[:1], masks[:1]):.3f}"
    )
plt.show()
