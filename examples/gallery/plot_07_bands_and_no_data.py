"""
Bands and no-data
=================

A synthetic scene of fields has six bands in sensor units, and a cloud of NaN. A function adds a
vegetation index, and CAS weighs it with the bands. Two of the bands hold only noise.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import BandFeatures, CASSegmenter, FunctionFeatures
from sklearn_superpixels.plotting import plot_outlines, plot_weights

rng = np.random.default_rng(0)
positions = np.moveaxis(np.indices((200, 300)), 0, -1)
fields = KDTree(rng.uniform(0, (200, 300), (40, 2))).query(positions, p=1)[1]
spectra = np.c_[rng.uniform(1000, 4000, (40, 4)), np.full((40, 2), 9000)]
scene = rng.normal(spectra[fields], 150)
scene[np.linalg.norm((positions - (60, 220)) / (35, 60), axis=-1) < 1] = np.nan


def ndvi(image):
    red, near_infrared = image[..., 2].astype(float), image[..., 3].astype(float)
    return (near_infrared - red) / (near_infrared + red)


steps = BandFeatures(channel_axis=-1), FunctionFeatures(ndvi, names="ndvi"), CASSegmenter(80)
[segmentation] = make_pipeline(*steps).fit_transform([scene])

_, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
plot_outlines(segmentation, color="black", ax=left)
plot_weights(segmentation, ax=right)
plt.show()
