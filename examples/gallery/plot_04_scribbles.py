"""
From scribbles to a mask
========================

Pixels marked -1 are unlabeled, so a few strokes are enough to train on. ``fit_predict`` keeps the
class of every labeled pixel.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import CASSegmenter, SuperpixelClassifier, SuperpixelFeatures

photo = load_sample_image("china.jpg")
strokes = np.full(photo.shape[:2], -1)
strokes[20:26, 20:620] = strokes[120:126, 340:620] = strokes[20:170, 30:36] = 0  # Sky
strokes[235:241, 350:530] = strokes[285:291, 380:490] = strokes[235:241, 10:60] = 1  # Water
strokes[70:320, 190:196] = strokes[230:236, 110:290] = strokes[260:340, 265:271] = 2  # Temple
strokes[395:401, 20:620] = strokes[220:400, 605:611] = strokes[320:400, 25:31] = 3  # Trees

features = SuperpixelFeatures(["color", "texture", "position"])
classifier = SuperpixelClassifier(RandomForestClassifier(random_state=0), features, smoothing=0.5)
model = make_pipeline(CASSegmenter(1000), classifier)
[mask] = model.fit_predict([photo], [strokes])

_, axes = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
for ax, classes, alpha in zip(axes, (strokes, mask), (1, 0.6), strict=True):
    ax.imshow(photo)
    ax.imshow(np.ma.masked_less(classes, 0), cmap="jet", alpha=alpha, interpolation="nearest")
    ax.set_axis_off()
plt.show()
