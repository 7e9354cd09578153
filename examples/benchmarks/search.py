"""A cached grid search beside a hand-written loop, and the rounds of an annotation loop."""

import tempfile
import time

import numpy as np
from common import parse_data_directory, print_header, print_row, time_alternately
from PIL import Image
from scipy import ndimage
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_superpixels import (
    CASSegmenter,
    SuperpixelClassifier,
    SuperpixelFeatures,
    SuperpixelPropagation,
    datasets,
)

COUNTS, FOLDS = (100, 200), KFold(3, shuffle=True, random_state=0)
CLASSIFIERS = {
    "Ridge": [RidgeClassifier(alpha) for alpha in np.geomspace(0.1, 1000, 8)],
    "Logistic": [LogisticRegression(alpha=a, tol=1e-2) for a in np.geomspace(1, 1000, 8)],
    "Extra trees": [ExtraTreesClassifier(10, max_depth=d, random_state=0) for d in range(6, 14)],
}


def run_search(images, masks, classifiers, is_cached):
    with tempfile.TemporaryDirectory() as directory:
        memory = directory if is_cached else None
        classifier = SuperpixelClassifier(None, SuperpixelFeatures(memory=memory))
        grid = {"cassegmenter__n_segments": COUNTS, "superpixelclassifier__estimator": classifiers}
        model = make_pipeline(CASSegmenter(memory=memory), classifier)
        search = GridSearchCV(model, grid, cv=FOLDS, refit=False).fit(images, masks)
    return search.cv_results_["mean_test_score"]


def run_loop(images, masks, classifiers):
    """Compute each table, and each superpixel's pixel count in each class, only once."""
    scores, class_count = [], max(mask.max() for mask in masks) + 2
    for count in COUNTS:
        segmentations = CASSegmenter(count).fit_transform(images)
        table = SuperpixelFeatures().fit_transform(segmentations)
        groups = np.arange(len(images)).repeat(count)
        keys = [s.labels * class_count + m + 1 for s, m in zip(segmentations, masks, strict=True)]
        areas = np.concatenate([np.bincount(k.ravel(), None, count * class_count) for k in keys])
        areas = areas.reshape(-1, class_count)[:, 1:]
        for classifier in classifiers:
            for train, test in FOLDS.split(images):
                rows, tested = np.isin(groups, train) & areas.any(axis=1), np.isin(groups, test)
                weights = areas[rows].max(axis=1)
                options = {f"{classifier.steps[-1][0]}__sample_weight": weights / weights.mean()}
                model = clone(classifier).fit(table[rows], areas[rows].argmax(axis=1), **options)
                correct = areas[np.flatnonzero(tested), model.predict(table[tested])]
                scores.append(correct.sum() / areas[tested].sum())
    return np.reshape(scores, (-1, FOLDS.n_splits)).mean(axis=1)


def report_search(directory):
    paths, masks = datasets.load_image_folder(directory, unlabelled=255, return_X_y=True)
    paths, masks = paths[::3], masks[::3]
    arrays = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    print_header("Classifier", "Input", "Loop, s", "With `memory`", "Without", "Score difference")
    for name, kind in (("Ridge", "paths"), *((name, "arrays") for name in CLASSIFIERS)):
        classifiers = [make_pipeline(StandardScaler(), each) for each in CLASSIFIERS[name]]
        arguments, scores = (paths if kind == "paths" else arrays, masks, classifiers), []
        loop, cached = time_alternately(
            lambda a=arguments, s=scores: s.append(run_loop(*a)),
            lambda a=arguments, s=scores: s.append(run_search(*a, is_cached=True)),
            repeats=3,
        )
        start = time.perf_counter()
        scores.append(run_search(*arguments, is_cached=False))
        ratios = f"{cached / loop:.2f}x", f"{(time.perf_counter() - start) / loop:.1f}x"
        print_row(name, kind, f"{loop:.1f}", *ratios, f"{np.ptp(scores, axis=0).max():.4f}")


def report_annotation(shape, count):
    rng = np.random.default_rng(0)
    coarse = rng.integers(3, size=np.maximum(np.array(shape) // 64, 2), dtype=np.uint8)
    truth = ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=0)
    image = truth * 40 + rng.integers(100, size=shape, dtype=np.uint8)
    [segmentation] = CASSegmenter(count, channel_axis=None).fit_transform([image])
    X = [(segmentation, SuperpixelFeatures("appearance").fit_transform([segmentation]))]
    clicks, model = np.full(shape, -1), SuperpixelPropagation("precomputed")
    indices = rng.choice(truth.size, 12)
    clicks.flat[indices] = truth.flat[indices]

    def run_round():
        [probabilities] = model.fit(X, [clicks]).predict_segment_proba(X)
        position = tuple(segmentation.centers[probabilities.max(axis=1).argmin()].astype(int))
        clicks[position] = truth[position]

    [seconds] = time_alternately(run_round)
    print_row("x".join(map(str, shape)), f"{count:,}", f"{seconds:.2f}")


if __name__ == "__main__":
    report_search(parse_data_directory(__doc__) / "msrc")
    print_header("Image", "Segments", "Seconds a round")
    report_annotation((2048, 2048), 10_000)
    report_annotation((100, 512, 512), 50_000)
