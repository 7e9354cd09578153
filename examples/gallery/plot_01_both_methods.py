"""
Both methods side by side
=========================

CAS follows borders more closely; dSLIC gives rounder segments. Both return exactly
``n_segments`` segments.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image

from sklearn_superpixels import cas, dslic
from sklearn_superpixels.plotting import plot_mean_colors, plot_outlines

photo = load_sample_image("flower.jpg")
_, rows = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
for (left, right), method in zip(rows, (cas, dslic), strict=True):
    labels = method(photo, n_segments=250)
    plot_outlines((photo, labels), color="white", ax=left).set_title(method.__name__)
    plot_mean_colors((photo, labels), ax=right).set_title(f"{labels.max() + 1} mean colors")
plt.show()
