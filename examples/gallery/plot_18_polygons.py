"""
Polygons
========

Each superpixel becomes a polygon with its mean color as an attribute. Neighbors are simplified
together, so no ``tolerance`` opens a gap between them.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image

from sklearn_superpixels import CASSegmenter, SuperpixelFeatures, export

image = load_sample_image("flower.jpg")[100:260, 150:350]
[segmentation] = CASSegmenter(120).fit_transform([image])
table = SuperpixelFeatures("bands").set_output(transform="pandas").fit_transform([segmentation])

_, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
for ax, tolerance in zip(axes, (0, 1.5, 5), strict=True):
    polygons = export.make_geodataframe(segmentation, table, tolerance=tolerance)
    colors = polygons[["band_0_mean", "band_1_mean", "band_2_mean"]].to_numpy() / 255
    polygons.plot(color=colors, edgecolor="white", linewidth=0.5, ax=ax)
    ax.set_title(f"tolerance={tolerance}: {polygons.count_coordinates().sum():,} vertices")
    ax.invert_yaxis()  # Pixel coordinates have y pointing down.
    ax.set_axis_off()
plt.show()
