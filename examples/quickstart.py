"""Segment the two photos that scikit-learn ships with both methods, and save the outlines."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_images

from sklearn_superpixels import CASSegmenter, DSLICSegmenter
from sklearn_superpixels.plotting import plot_outlines

print("Segmenting. The first run after installing also compiles the kernels.")
photos = load_sample_images().images
segmenters = {"CAS": CASSegmenter(n_segments=400), "dSLIC": DSLICSegmenter(n_segments=400)}

figure, rows = plt.subplots(2, 2, figsize=(12, 8.6), layout="constrained")
for row, (name, segmenter) in zip(rows, segmenters.items(), strict=True):
    for ax, segmentation in zip(row, segmenter.fit_transform(photos), strict=True):
        plot_outlines(segmentation, ax=ax).set_title(f"{name}, {segmentation.n_segments} segments")
figure.savefig("outlines.png", dpi=120)
print("Saved outlines.png")
