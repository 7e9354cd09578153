"""
From a scene to field polygons
==============================

Superpixels merge into fields without a count: ``distance_threshold="auto"`` chooses where objects
are uniform and differ from their neighbors. Each field becomes a polygon with its mean bands.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import CASSegmenter, RegionMerger
from sklearn_superpixels.export import make_geodataframe
from sklearn_superpixels.plotting import plot_outlines

rng = np.random.default_rng(0)
positions = np.moveaxis(np.indices((400, 500)), 0, -1)
fields = KDTree(rng.uniform(0, (400, 500), (60, 2))).query(positions, p=1)[1]
colors = rng.uniform((50, 90, 30), (210, 200, 120), (60, 3))
scene = rng.normal(colors[fields], 6).clip(0, 255).astype(np.uint8)

model = make_pipeline(CASSegmenter(segment_size=150), RegionMerger(distance_threshold="auto"))
[objects] = model.fit_transform([scene])
polygons = make_geodataframe(objects, tolerance=1.5)
polygons["green"] = objects.pool_features(scene[..., 1])

_, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
plot_outlines(model[0].transform([scene])[0], ax=left)
left.set_title("superpixels")
polygons.plot("green", cmap="YlGn", edgecolor="black", linewidth=0.7, ax=right)
right.set_title(f"{objects.n_segments} polygons of 60 fields, by mean green")
right.invert_yaxis()
right.set_axis_off()
plt.show()
