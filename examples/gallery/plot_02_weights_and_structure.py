"""
What the weights and the structure map show
===========================================

CAS gives a high weight to a feature whose variance within segments is small relative to its range.
The gray image has no chroma channels. dSLIC's structure map is high in textured areas, where
seeds are denser and the search radius is smaller.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_images

from sklearn_superpixels import CASSegmenter
from sklearn_superpixels.plotting import plot_outlines, plot_structure, plot_weights

china, flower = load_sample_images().images
images = [flower, china.mean(axis=2)]
_, rows = plt.subplots(2, 3, figsize=(13, 6), layout="constrained")
for (left, middle, right), segmentation in zip(
    rows, CASSegmenter(200).fit_transform(images), strict=True
):
    plot_outlines(segmentation, ax=left)
    plot_weights(segmentation, ax=middle)
    plot_structure(segmentation.image, ax=right)
plt.show()
