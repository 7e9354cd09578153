"""
A grid search
=============

One sample is one image, so any scikit-learn search can tune the segmenter, the features and the
classifier together. The score is pixel accuracy on held-out images.
"""

import matplotlib.pyplot as plt
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sklearn_superpixels import CASSegmenter, SuperpixelClassifier
from sklearn_superpixels.datasets import make_scenes

images, masks = make_scenes(12, noise=0.25, random_state=0)
trees = ExtraTreesClassifier(20, random_state=0)
model = Pipeline([("segment", CASSegmenter()), ("classify", SuperpixelClassifier(trees))])
counts, groups = [3, 10, 30, 100], [["color"], ["texture"], ["color", "context"]]
grid = {"classify__features__groups": groups, "segment__n_segments": counts}
search = GridSearchCV(model, grid, cv=3).fit(images, masks)
print(search.best_params_)

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.imshow(images[0])
left.set_axis_off()
scores = search.cv_results_["mean_test_score"].reshape(len(groups), len(counts))
right.semilogx(counts, scores.T, "o-", label=[" and ".join(names) for names in groups])
right.set(xlabel="n_segments", ylabel="pixel accuracy")
right.legend()
plt.show()
