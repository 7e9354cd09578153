"""
Classifying whole images
========================

A bag of superpixels turns each image into one row. Here it tells which class of shape covers
most of a scene.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import BagOfSuperpixels, CASSegmenter
from sklearn_superpixels.datasets import make_scenes

images, masks = make_scenes(160, (60, 80), random_state=0)
names = np.array(["green", "teal", "purple"])
y = names[[np.bincount(mask.ravel())[1:].argmax() for mask in masks]]
model = make_pipeline(CASSegmenter(40), BagOfSuperpixels(16), LogisticRegression())
model.fit(images[40:], y[40:])

figure, axes = plt.subplots(2, 4, figsize=(10, 4.6), layout="constrained")
figure.suptitle(f"Accuracy on 40 new scenes: {model.score(images[:40], y[:40]):.0%}")
for ax, image, predicted in zip(axes.flat, images, model.predict(images[:8]), strict=False):
    ax.imshow(image)
    ax.set_title(f"mostly {predicted}")
    ax.set_axis_off()
plt.show()
