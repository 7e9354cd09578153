"""
Several scales from one run
===========================

A merge tree records the order in which fine segments join. Every cut of it is a relabeling, and
lies within the coarser ones. SciPy can draw its linkage.
"""

import matplotlib.pyplot as plt
from scipy.cluster.hierarchy import dendrogram
from sklearn.datasets import load_sample_image

from sklearn_superpixels import CASSegmenter, RegionMerger
from sklearn_superpixels.plotting import plot_mean_colors

fine = CASSegmenter(2000).fit_transform([load_sample_image("china.jpg")])
[tree] = RegionMerger().fit(fine).merge_trees(fine)

_, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
for ax, count in zip(axes.flat, (1000, 150, 20), strict=False):
    plot_mean_colors(tree.cut(count), ax=ax).set_title(f"{count} segments")
dendrogram(tree.linkage, 20, truncate_mode="lastp", no_labels=True, ax=axes[1, 1])
axes[1, 1].set_title("the last merges")
plt.show()
