"""
Co-segmentation from scribbles
==============================

``SuperpixelPropagation`` spreads labels over each image's region graph, and links similar
superpixels across images. A mask of None marks an image without labels.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import CASSegmenter, SuperpixelPropagation
from sklearn_superpixels.datasets import make_scenes

images, masks = make_scenes(4, n_classes=3, ragged=False, random_state=0)
scribbles = np.full(masks[0].shape, -1)
scribbles[10::20] = masks[0][10::20]

model = make_pipeline(CASSegmenter(200), SuperpixelPropagation())
predicted = model.fit_predict(images, [scribbles, None, None, None])

_, axes = plt.subplots(2, 4, figsize=(11, 4.4), layout="constrained")
colors = ListedColormap(["0.25", "limegreen", "slateblue"])
style = {"cmap": colors, "vmin": 0, "vmax": 2, "interpolation": "nearest"}
for (top, bottom), image, mask in zip(axes.T, images, predicted, strict=True):
    top.imshow(image)
    bottom.imshow(mask, **style)
    top.set_axis_off()
    bottom.set_axis_off()
axes[0, 0].imshow(np.ma.masked_less(scribbles, 0), **style)
plt.show()
