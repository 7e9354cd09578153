"""
A tiled scene
=============

A synthetic scene of fields is segmented from disk to disk, tile by tile. Segments cross the tile
boundaries, which are dashed. A model that was fitted on one strip classifies the whole scene.
"""

import tempfile

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import CASSegmenter, SuperpixelClassifier, SuperpixelFeatures
from sklearn_superpixels.plotting import plot_outlines
from sklearn_superpixels.tiling import predict_tiled, segment_tiled

rng = np.random.default_rng(0)
positions = np.moveaxis(np.indices((600, 800)), 0, -1)
fields = KDTree(rng.uniform(0, (600, 800), (200, 2))).query(positions)[1]
crops = np.arange(200) % 3
crop_colors = np.array([[70, 130, 60], [190, 170, 90], [120, 90, 70]])
colors = rng.normal(crop_colors[crops], 8)
scene = np.memmap(tempfile.TemporaryFile(), np.uint8, "w+", shape=(600, 800, 3))  # noqa: SIM115
scene[:] = rng.normal(colors[fields], 4)
labels = np.memmap(tempfile.TemporaryFile(), np.int32, "w+", shape=(600, 800))  # noqa: SIM115

forest, features = RandomForestClassifier(random_state=0), SuperpixelFeatures(["color"])
model = make_pipeline(CASSegmenter(segment_size=320), SuperpixelClassifier(forest, features))
model.fit([scene[:120]], [crops[fields[:120]]])
segment_tiled(model, scene, tile_size=200, out=labels)
classes = predict_tiled(model, scene, labels, tile_size=200)

_, (left, right) = plt.subplots(1, 2, figsize=(12, 4.6), layout="constrained")
plot_outlines((scene[100:325, 250:550], labels[100:325, 250:550]), ax=left)
left.axhline(99.5, color="black", linestyle="--", linewidth=1)
left.axvline(149.5, color="black", linestyle="--", linewidth=1)
left.set_title("where four tiles meet")
right.imshow(classes, interpolation="nearest")
right.set_title("predicted classes")
right.set_axis_off()
plt.show()
