"""Accuracy from few labels: hyperspectral points, EM scribbles, co-segmentation and tissues."""

import itertools

import numpy as np
from common import parse_data_directory, print_header, print_row, time_alternately
from scribbles import draw_crosses, draw_points, draw_skeletons, make_tissues
from skimage.feature import multiscale_basic_features
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import CASSegmenter, SuperpixelClassifier, SuperpixelPropagation, datasets


def make_models(tree_count):
    forest = RandomForestClassifier(tree_count, random_state=0)
    return {
        "`SuperpixelClassifier`": SuperpixelClassifier(forest),
        "`SuperpixelClassifier`, `smoothing=0.5`": SuperpixelClassifier(forest, smoothing=0.5),
        "`SuperpixelPropagation`": SuperpixelPropagation(),
    }


def report_indian_pines(path):
    data = np.load(path)
    classes = data["classes"]
    segmentations = CASSegmenter(1000, channel_axis=-1).fit_transform([data["cube"]])

    def compute_accuracy(model, points):
        [predicted] = model.fit_predict(segmentations, [points])
        return (predicted == classes)[(classes > 0) & (points < 0)].mean()

    print_header("Indian Pines", "10 pixels a class", "30 pixels a class")
    for name, model in make_models(100).items():
        scores = [
            [compute_accuracy(model, draw_points(classes, count, seed)) for seed in range(10)]
            for count in (10, 30)
        ]
        print_row(name, *(f"{score:.3f}" for score in np.mean(scores, axis=1)))


def predict_per_pixel(image, scribbles, images):
    def compute_features(image):
        return multiscale_basic_features(image, sigma_min=1, sigma_max=8).reshape(image.size, -1)

    is_labeled = scribbles.ravel() >= 0
    forest = RandomForestClassifier(50, random_state=0)
    forest.fit(compute_features(image)[is_labeled], scribbles.ravel()[is_labeled])
    return [forest.predict(compute_features(each)).reshape(each.shape) for each in images]


def report_em(path):
    data = np.load(path)
    volume, membrane = data["volume"], data["membrane"].astype(bool)

    def make_predictor(model):
        pipeline = make_pipeline(CASSegmenter(2000), model)
        return lambda image, scribbles, images: pipeline.fit([image], [scribbles]).predict(images)

    def make_arguments(z):
        return volume[z], draw_skeletons(membrane[z]), list(np.delete(volume, z, axis=0))

    def compute_dice(predict, z):
        predicted, truth = np.stack(predict(*make_arguments(z))) > 0, np.delete(membrane, z, axis=0)
        overlap, sizes = (predicted & truth).sum((1, 2)), predicted.sum((1, 2)) + truth.sum((1, 2))
        return np.mean(2 * overlap / sizes)

    predictors = {"Per-pixel forest": predict_per_pixel}
    predictors |= {name: make_predictor(model) for name, model in make_models(50).items()}
    arguments = make_arguments(3)
    seconds = time_alternately(*(lambda p=p: p(*arguments) for p in predictors.values()), repeats=3)
    print_header("EM scribbles", "Dice", "Seconds", "Speed")
    for (name, predict), duration in zip(predictors.items(), seconds, strict=True):
        dice = np.mean([compute_dice(predict, z) for z in (3, 12, 21)])
        print_row(name, f"{dice:.3f}", f"{duration:.2f}", f"{seconds[0] / duration:.1f}x")


def report_cosegmentation(directory):
    data = datasets.load_image_folder(directory, unlabelled=255)
    segmentations = CASSegmenter(200).fit_transform(data.images)
    scribbles = [draw_crosses(mask) for mask in data.target]
    scene_types = np.array([name.split("_")[0] for name in data.names])

    def compute_accuracy(model, scene_type, seed):
        indices = np.random.default_rng(seed).permutation(np.flatnonzero(scene_types == scene_type))
        X = [segmentations[i] for i in indices]
        y = [scribbles[i] for i in indices[:2]] + [None] * (len(X) - 2)
        return clone(model).fit(X, y).score(X[2:], [data.target[i] for i in indices[2:]])

    print_header("MSRC, strokes on 2 images of a scene type", "Accuracy on its other images")
    for name, model in make_models(100).items():
        scores = [compute_accuracy(model, t, s) for t in np.unique(scene_types) for s in range(3)]
        print_row(name, f"{np.mean(scores):.3f}")


def report_tissues():
    densities = {"3% and 45% nuclei": (0.03, 0.45), "3%, 20% and 60%": (0.03, 0.2, 0.6)}
    scores = {name: [] for name in make_models(100)}
    for size, each, seed in itertools.product(sizes := (100, 400), densities.values(), range(5)):
        image, truth, annotations = make_tissues(each, seed)
        segmentations = CASSegmenter(segment_size=size).fit_transform([image])
        for name, model in make_models(100).items():
            scores[name].append(
                (model.fit_predict(segmentations, [annotations])[0] == truth).mean()
            )
    print_header("Tissues", *(f"{name}; {size} pixels" for size in sizes for name in densities))
    for name, values in scores.items():
        print_row(name, *(f"{score:.3f}" for score in np.reshape(values, (4, -1)).mean(axis=1)))


root = parse_data_directory(__doc__)
report_indian_pines(root / "indian_pines.npz")
report_em(root / "em_stack.npz")
report_cosegmentation(root / "msrc")
report_tissues()
