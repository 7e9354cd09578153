"""Pixel classification as a plain tabular problem."""

from typing import Any

from sklearn.utils import Bunch

from .._feature_extraction.base import get_column_names
from .classifier import SuperpixelClassifier


def make_training_table(
    segmentations: Any,
    masks: Any,
    features: Any = None,
    *,
    ignore_label: Any = -1,
    n_jobs: int | None = None,
) -> Bunch:
    """Return the rows that `SuperpixelClassifier` trains on, for any tabular tool.

    Each superpixel with labeled pixels is a row of its majority class, in order of image and label.
    A class that is nowhere the majority gets one further row, from its largest overlap.

    Parameters
    ----------
    segmentations : sequence of Segmentation, or of pairs (image, labels)
        The images and their superpixels.
    masks : sequence of masks, their paths or None
        One for each image, in its spatial shape. None marks an unlabeled image.
    features : transformer or "precomputed", optional
        As for `SuperpixelClassifier`. A clone of it is fitted.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `masks`.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib.

    Returns
    -------
    sklearn.utils.Bunch
        data : table of shape (n_rows, n_features)
            The output of `features`.
        target : ndarray of shape (n_rows,)
            The classes.
        sample_weight : ndarray of shape (n_rows,)
            The area of that class in the superpixel, scaled to a mean of 1.
        groups, labels : ndarray of shape (n_rows,)
            The position of the row's image, and the label of its superpixel.
        feature_names : ndarray of str
            The names of the columns.
        features : transformer
            The fitted clone, which computes the rows of any segmentation.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn_superpixels import CASSegmenter, datasets, make_training_table
    >>> images, masks = datasets.make_scenes(6, ragged=False, random_state=0)
    >>> *training, last = CASSegmenter(100).fit_transform(images)
    >>> table = make_training_table(training, masks[:5])
    >>> forest = RandomForestClassifier(20, random_state=0)
    >>> forest = forest.fit(table.data, table.target, table.sample_weight)
    >>> table.data.shape, last.paint(forest.predict(table.features.transform([last]))).shape
    ((500, 145), (96, 128))
    """
    model = SuperpixelClassifier(None, features, ignore_label, n_jobs=n_jobs)
    _, table = model._fit_training_table(model._read_training_data(segmentations, masks))
    columns = getattr(table.data, "columns", None)
    table.feature_names = get_column_names(model.features_, columns, table.data.shape[1])
    table.features = model.features_
    return table
