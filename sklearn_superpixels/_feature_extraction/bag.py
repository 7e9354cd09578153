"""A bag-of-words descriptor with one row for each image."""

from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._core.containers import set_public_module
from .._core.segmentation import Segmentation, make_region_map
from .._utils.arrays import FloatArray, ObjectArray
from .._utils.validation import check_choice, check_int
from .base import Batch, TableEstimator, as_dense, compute_column_means, split_rows

ROWS_PER_WORD = 200  # A larger sample slows k-means and barely changes the cluster centers.


@set_public_module
class BagOfSuperpixels(TransformerMixin, TableEstimator):
    """Describe each image by the area that each cluster of superpixels covers.

    `fit` clusters standardized superpixel features into words. An image's row is the histogram
    of its area over the nearest words, so any classifier can label whole images.

    Parameters
    ----------
    n_words : int, default=64
        The number of columns. Words beyond the number of distinct training rows stay at 0.
    features : transformer or "precomputed", optional
        Returns a row for each superpixel; by default the "color" and "texture" groups of
        `SuperpixelFeatures`. With "precomputed", `X` holds pairs (segmentation, table).
    scaling : {"root", "share"}, default="root"
        "share" gives area fractions that sum to 1. "root" gives ``sqrt(share * n_words)``, whose
        values near 1 suit linear classifiers at their default regularization.
    random_state : int, RandomState or None, default=0
        Seeds the clustering.
    n_jobs : int, optional
        The number of images to process in parallel, through joblib. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    words_ : ndarray of shape (at most n_words, n_features)
        The cluster centers, in the features' own units.
    scale_ : ndarray of shape (n_features,)
        The standard deviation by which each feature is divided in distances.
    features_ : transformer
        The fitted clone of `features`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_superpixels import BagOfSuperpixels, CASSegmenter, datasets
    >>> images, _ = datasets.make_scenes(5, random_state=0)
    >>> make_pipeline(CASSegmenter(50), BagOfSuperpixels(16)).fit_transform(images).shape
    (5, 16)
    """

    _default_groups = ("color", "texture")

    def __init__(
        self,
        n_words: int = 64,
        *,
        features: Any = None,
        scaling: str = "root",
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_words = n_words
        self.features = features
        self.scaling = scaling
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit_words(self, batch: Batch) -> FloatArray:
        n_words, rng = check_int(self.n_words, "n_words", 1), check_random_state(self.random_state)
        check_choice(self.scaling, "scaling", ("root", "share"))
        table = raw_table = np.asarray(as_dense(self._fit_table(batch)), dtype=float)
        if len(table) == 0:
            raise ValueError("X has no superpixels: every pixel is no-data.")
        table = np.where(np.isnan(table), compute_column_means(table), table)
        rows = np.unique(table[rng.permutation(len(table))[: ROWS_PER_WORD * n_words]], axis=0)
        std = table.std(axis=0)
        self.scale_: FloatArray = np.where(std > 1e-6 * np.abs(table.mean(axis=0)), std, 1.0)
        kmeans = KMeans(min(n_words, len(rows)), n_init=1, max_iter=30, random_state=rng)
        self.words_: FloatArray = kmeans.fit(rows / self.scale_).cluster_centers_ * self.scale_
        return raw_table

    def _compute_histograms(
        self, table: FloatArray, segmentations: list[Segmentation]
    ) -> FloatArray:
        histograms = np.zeros((len(segmentations), self.n_words))
        if len(table):
            table = np.where(np.isnan(table), self.words_.mean(axis=0), table)
            words = pairwise_distances_argmin(table / self.scale_, self.words_ / self.scale_)
            for histogram, (segmentation, image_words) in zip(
                histograms, split_rows(words, segmentations), strict=True
            ):
                areas = make_region_map(segmentation).areas
                histogram[:] = np.bincount(image_words, areas, self.n_words) / np.maximum(
                    areas.sum(), 1
                )
        return histograms if self.scaling == "share" else np.sqrt(histograms * self.n_words)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the words.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self._fit_words(self._read_batch(X))
        return self

    def transform(self, X: Any) -> FloatArray:
        """Compute each image's histogram over the words.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.

        Returns
        -------
        ndarray of shape (n_images, n_words)
        """
        check_is_fitted(self, "words_")
        batch = self._read_batch(X)
        return self._compute_histograms(as_dense(self._compute_table(batch)), batch.segmentations)

    def fit_transform(self, X: Any, y: Any = None) -> FloatArray:
        """Return ``fit(X).transform(X)``, computing the feature table once.

        Parameters
        ----------
        X : sequence of Segmentation, or of pairs (image, labels)
            The images and their superpixels.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_images, n_words)
        """
        batch = self._read_batch(X)
        return self._compute_histograms(self._fit_words(batch), batch.segmentations)

    def get_feature_names_out(self, input_features: Any = None) -> ObjectArray:
        """Return the column names.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self, "words_")
        return np.array([f"word_{i}" for i in range(self.n_words)], dtype=object)
