"""Pixel accuracy on MSRC: from whole masks across images, and from strokes within an image."""

import numpy as np
from common import parse_data_directory, print_header, print_row, run_skimage_slic
from PIL import Image
from scribbles import draw_crosses
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import (
    BagOfSuperpixels,
    CASSegmenter,
    DSLICSegmenter,
    Segmentation,
    SuperpixelClassifier,
    datasets,
)


def make_classifier(**options):
    return SuperpixelClassifier(RandomForestClassifier(100, random_state=0), **options)


data = datasets.load_image_folder(parse_data_directory(__doc__) / "msrc", unlabelled=255)
images, masks = [np.asarray(Image.open(path).convert("RGB")) for path in data.images], data.target
scribbles = [draw_crosses(mask) for mask in masks]
folds = KFold(4, shuffle=True, random_state=0)
segmentations = {
    "CAS": CASSegmenter(200).fit_transform(images),
    "dSLIC": DSLICSegmenter(200).fit_transform(images),
    "scikit-image slic": [Segmentation.from_labels(run_skimage_slic(im, 230), im) for im in images],
}

print_header("Superpixels", "Segments", "From masks", "From masks, `smoothing=0.5`", "From strokes")
for name, batch in segmentations.items():
    across = [
        cross_val_score(
            make_classifier(smoothing=smoothing), batch, masks, cv=folds, n_jobs=-1
        ).mean()
        for smoothing in (0, 0.5)
    ]
    within = [
        make_classifier().fit([each], [scribble]).score([each], [mask])
        for each, scribble, mask in zip(batch, scribbles, masks, strict=True)
        if len(np.unique(scribble)) > 2
    ]
    count = np.mean([each.n_segments for each in batch])
    print_row(name, f"{count:.0f}", *(f"{score:.3f}" for score in across), f"{np.mean(within):.3f}")
print(f"\nStrokes: {len(within)} images that have two classes or more.")

scenes = [name.split("_")[0] for name in data.names]
bag = make_pipeline(BagOfSuperpixels(), LogisticRegression())
score = cross_val_score(bag, segmentations["CAS"], scenes, cv=folds).mean()
print(f"Scene type ({len(set(scenes))} kinds) from a bag of superpixels: {score:.3f}")
