"""
Pooling a coarse feature map
============================

``PooledFeatures`` averages any function's output over each superpixel, at whatever resolution it
has. The function is usually a neural network; here it is the spectrum of 16x16 patches.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

from sklearn_superpixels import CASSegmenter, PooledFeatures


def compute_patch_spectra(image):
    height, width = image.shape[0] // 16, image.shape[1] // 16
    patches = image.mean(axis=2).reshape(height, 16, width, 16).swapaxes(1, 2)
    return np.log1p(np.abs(np.fft.rfft2(patches))).reshape(height, width, -1)


photo = load_sample_image("china.jpg")[:416]
[segmentation] = CASSegmenter(300).fit_transform([photo])
table = PooledFeatures(compute_patch_spectra).fit_transform([segmentation])
feature_map = compute_patch_spectra(photo)

_, axes = plt.subplots(1, 3, figsize=(12, 3), layout="constrained")
panels = {
    "Image": photo,
    f"One channel of the map {feature_map.shape}": feature_map[..., 4],
    f"That column of the table {table.shape}": segmentation.paint(table[:, 4]),
}
for ax, (title, panel) in zip(axes, panels.items(), strict=True):
    ax.imshow(panel)
    ax.set_title(title)
    ax.set_axis_off()
plt.show()
