"""A regressor that is fast enough to evaluate on every pair of adjacent regions."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core.containers import set_public_module
from .._core.persistence import VersionedState
from .._engine import (
    HIDDEN_UNITS,
    as_read_only,
    run_network,
)
from .._utils.arrays import FloatArray
from .._utils.validation import check_int, check_real

N_LEVELS = 4
# The learning rate, batch size and number of training samples of three stages.
SCHEDULE = ((2e-3, 512, 1_000_000), (5e-4, 1024, 400_000), (1e-4, 2048, 400_000))
MAX_EPOCHS = 30


def _train_network(X: FloatArray, y: FloatArray, alpha: float, rng: Any) -> MLPClassifier:
    exceeds = y[:, None] > (np.arange(N_LEVELS) + rng.random_sample((len(y), 1))) / N_LEVELS
    network = MLPClassifier(
        (HIDDEN_UNITS,),
        alpha=alpha,
        n_iter_no_change=3 * MAX_EPOCHS,
        warm_start=True,
        random_state=rng,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for learning_rate, batch_size, n_samples in SCHEDULE:
            n_epochs = min(max(round(n_samples / len(X)), 1), MAX_EPOCHS)
            network.set_params(
                learning_rate_init=learning_rate,
                batch_size=min(batch_size, len(X)),
                max_iter=n_epochs,
            )
            network.fit(X, exceeds)
    return network


@set_public_module
class MergeNetwork(VersionedState, RegressorMixin, BaseEstimator):
    """A small neural network for targets from 0 to 1: the recommended cost for `RegionMerger`.

    It averages networks of 64 hidden units. scikit-learn's `MLPClassifier` trains each to predict
    whether the target exceeds each of four levels, so that the loss is logarithmic and small
    targets are resolved.

    Parameters
    ----------
    alpha : float, default=0.1
        The strength of L2 regularization.
    n_networks : int, default=2
        The ensemble size. More networks are slower and slightly more accurate.
    random_state : int, RandomState or None, default=0
        Seeds the initial weights and the order of the samples.

    Attributes
    ----------
    hidden_weights_ : ndarray of shape (n_networks, n_features + 1, 64)
        The last row holds the biases.
    output_weights_ : ndarray of shape (n_networks, 4, 64)
        The weights of the output for each level.
    output_biases_ : ndarray of shape (n_networks, 4)
        The biases of those outputs.
    n_features_in_ : int
        The number of columns of `X` in `fit`.
    """

    def __init__(self, alpha: float = 0.1, *, n_networks: int = 2, random_state: Any = 0) -> None:
        self.alpha = alpha
        self.n_networks = n_networks
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Train the networks.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Targets from 0 to 1.

        Returns
        -------
        self
            The fitted regressor.
        """
        alpha, rng = check_real(self.alpha, "alpha", 0), check_random_state(self.random_state)
        count = check_int(self.n_networks, "n_networks", 1)
        X, y = validate_data(self, X, y, dtype=np.float32, y_numeric=True)
        if y.min() < 0 or y.max() > 1:
            raise ValueError(f"y must lie from 0 to 1; it runs from {y.min():g} to {y.max():g}.")
        mean = X.mean(axis=0, dtype=np.float64).astype(np.float32)
        X = X - mean
        deviation = np.sqrt(np.einsum("ij,ij->j", X, X, dtype=np.float64) / len(X))
        scale = np.where(deviation > 1e-5, deviation, np.inf).astype(np.float32)
        X /= scale
        networks = [_train_network(X, y, alpha, rng) for _ in range(count)]
        hidden_weights = np.array([network.coefs_[0] for network in networks]) / scale[:, None]
        biases = np.array([network.intercepts_[0] for network in networks]) - mean @ hidden_weights
        self.hidden_weights_: FloatArray = np.concatenate([hidden_weights, biases[:, None]], axis=1)
        self.output_weights_: FloatArray = np.array([network.coefs_[1].T for network in networks])
        self.output_biases_: FloatArray = np.array([network.intercepts_[1] for network in networks])
        return self

    def predict(self, X: Any) -> FloatArray:
        """Estimate the target of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns seen in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values from 0 to 1.
        """
        check_is_fitted(self)
        rows = np.asarray(X)
        if rows.shape[1:] != (self.n_features_in_,):
            raise ValueError(
                f"X has shape {rows.shape}, but fit saw {self.n_features_in_} features."
            )
        layers = zip(self.hidden_weights_, self.output_weights_, strict=True)
        rows = as_read_only(rows, np.float32)
        logits = np.vstack([run_network(rows, *map(as_read_only, layer)) for layer in layers])
        logits += self.output_biases_.reshape(-1, 1)
        return np.asarray((1 / (1 + np.exp(np.minimum(-logits, 80)))).mean(axis=0))
