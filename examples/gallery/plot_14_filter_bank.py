"""
Membranes from a filter bank
============================

For a gray image, the default table holds Gaussian, gradient and Hessian filters at several scales.
Labels on one strip of a synthetic tissue are enough to find its membranes under uneven light.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.ensemble import RandomForestClassifier

from sklearn_superpixels import CASSegmenter, SuperpixelClassifier, SuperpixelFeatures

rng = np.random.default_rng(0)
positions = np.indices((256, 256)).transpose(1, 2, 0)
distances, _ = KDTree(rng.random((40, 2)) * 256).query(positions, 2)
membrane = distances[..., 1] - distances[..., 0] < 4
image = ndimage.gaussian_filter(rng.normal(1 - 0.5 * membrane, 0.25), 1)
image += np.linspace(0, 0.8, 256)
scribbles = np.full(image.shape, -1)
scribbles[110:140] = membrane[110:140]

[segmentation] = CASSegmenter(2000).fit_transform([image])
features = SuperpixelFeatures().fit([segmentation])
column = features.get_feature_names_out().tolist().index("L_hessian_max_2")
classifier = SuperpixelClassifier(RandomForestClassifier(50, random_state=0))
[mask] = classifier.fit_predict([segmentation], [scribbles])

_, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
panels = {
    "Image and labels": image,
    "L_hessian_max_2": segmentation.paint(features.transform([segmentation])[:, column]),
    "Prediction": mask,
}
for ax, (title, panel) in zip(axes, panels.items(), strict=True):
    ax.imshow(panel, cmap="gray")
    ax.set_title(title)
    ax.set_axis_off()
axes[0].imshow(np.ma.masked_less(scribbles, 0), cmap="coolwarm", alpha=0.6)
plt.show()
