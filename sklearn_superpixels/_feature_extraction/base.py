"""Base class of the estimators that compute a feature table internally."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
lazy import pandas

from .._core.batch import as_batch
from .._core.estimators import BatchEstimator
from .._core.segmentation import Segmentation, as_segmentation, as_segmentations
from .._io.axes import is_auto
from .._utils.arrays import FloatArray, ObjectArray
from .._utils.parallel import map_with_positions
from .._utils.validation import InvalidParameter
from .region import SuperpixelFeatures


class Batch(NamedTuple):
    """The validated `X` of a `TableEstimator`."""

    segmentations: list[Segmentation]
    table: Any = None  # With features="precomputed", the rows of all images.


def split_rows[T: np.generic](
    values: NDArray[T], segmentations: Sequence[Segmentation]
) -> list[tuple[Segmentation, NDArray[T]]]:
    """Pair each segmentation with its rows of `values`."""
    stops = np.cumsum([segmentation.n_segments for segmentation in segmentations])
    return list(zip(segmentations, np.split(values, stops[:-1]), strict=True))


def as_dense(table: Any) -> FloatArray:
    """Convert an array, data frame or sparse matrix to a float array, without a needless copy."""
    array = table.toarray() if sparse.issparse(table) else np.asarray(table)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def compute_column_means(table: FloatArray) -> FloatArray:
    """Return the mean of each column without its NaN entries, or 0 if it has no others."""
    if len(table) and not np.isnan(means := table.mean(axis=0, dtype=np.float64)).any():
        return np.asarray(means)
    is_present = ~np.isnan(table)
    sums = table.sum(axis=0, where=is_present, dtype=np.float64)
    return np.asarray(sums / np.maximum(is_present.sum(axis=0), 1))


def get_column_names(features: Any, columns: Any, count: int) -> ObjectArray:
    """Return the `columns` of a data frame, the names from `features`, or else "x0", "x1", ..."""
    if columns is not None and len(columns):
        return np.array(list(map(str, columns)), object)
    with suppress(AttributeError):  # It, or a step in it, has no names.
        return np.array(features.get_feature_names_out(), object)
    return np.array([f"x{index}" for index in range(count)], object)


def _check_precomputed(item: Any) -> tuple[Segmentation, Any]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise TypeError(
            'With features="precomputed", X holds pairs (segmentation, table); '
            f"got {type(item).__name__}."
        )
    segmentation, table = as_segmentation(item[0]), item[1]
    shape: tuple[int, ...] = getattr(table, "shape", ())
    if len(shape) != 2 or shape[0] != segmentation.n_segments:
        raise ValueError(
            f"The table must have a row for each of {segmentation.n_segments} superpixels; "
            f"got {type(table).__name__} of shape {shape}."
        )
    return segmentation, table


def _concatenate_tables(tables: Sequence[Any]) -> Any:
    for position, table in enumerate(tables):
        if table.shape[1] != tables[0].shape[1]:
            raise ValueError(
                f"The table at position {position} has {table.shape[1]} columns, but the first "
                f"has {tables[0].shape[1]}."
            )
    if sparse.issparse(tables[0]):
        return sparse.vstack(tables, "csr")
    if len(tables) == 1:
        return tables[0]
    is_pandas = all(hasattr(table, "iloc") for table in tables)
    return pandas.concat(tables) if is_pandas else np.concatenate(tables)


def _check_table(table: Any, segmentations: Sequence[Segmentation]) -> Any:
    row_count = sum(segmentation.n_segments for segmentation in segmentations)
    if getattr(table, "shape", ())[:1] != (row_count,):
        raise InvalidParameter(
            f"features must return a table with a row for each of the {row_count} superpixels, "
            "as SuperpixelFeatures does."
        )
    return table


class TableEstimator(BatchEstimator):
    """An estimator with a `features` parameter."""

    features: Any
    n_jobs: int | None
    verbose: bool
    _default_groups: ClassVar[str | tuple[str, ...]] = "auto"

    def _make_default_features(self) -> SuperpixelFeatures:
        return SuperpixelFeatures(self._default_groups, n_jobs=self.n_jobs, verbose=self.verbose)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those named ``features__...`` also apply to the default features.

        Parameters
        ----------
        **params : dict
            Parameter names and their values.

        Returns
        -------
        self
        """
        is_default = params.get("features", self.features) is None
        if is_default and any(name.startswith("features__") for name in params):
            params = {**params, "features": self._make_default_features()}
        super().set_params(**params)
        return self

    def _read_batch(self, X: Any) -> Batch:
        if len(getattr(X, "shape", ())) == 2 and not isinstance(X, Segmentation):
            name = type(self).__name__
            raise ValueError(
                f"{name} takes a batch of segmentations, but X is one table or array of shape "
                f"{X.shape}. SuperpixelFeatures is no Pipeline step before it: pass it as "
                f"{name}(..., features=SuperpixelFeatures())."
            )
        if not (isinstance(self.features, str) and self.features == "precomputed"):
            return Batch(as_segmentations(X))
        pairs = map_with_positions(_check_precomputed, 0, as_batch(X))
        return Batch([pair[0] for pair in pairs], _concatenate_tables([pair[1] for pair in pairs]))

    def _fit_table(self, batch: Batch, preset: str = "auto") -> Any:
        """Fit `features_`, with the groups `preset` in place of "auto", and return the table."""
        features = self._make_default_features() if self.features is None else self.features
        if batch.table is not None:
            self.features_ = features
            return batch.table
        if not hasattr(features, "transform"):
            raise InvalidParameter(
                'features must be a transformer such as SuperpixelFeatures, or "precomputed"; '
                f"got {features!r}."
            )
        self.features_, segmentations = clone(features), batch.segmentations
        if isinstance(features, SuperpixelFeatures) and is_auto(features.groups):
            self.features_.set_params(groups=preset)
        if not hasattr(features, "fit_transform"):  # A FrozenEstimator has none.
            self.features_.fit(segmentations, None)
            return self._compute_table(batch)
        return _check_table(self.features_.fit_transform(segmentations), segmentations)

    def _compute_table(self, batch: Batch) -> Any:
        if batch.table is not None:
            return batch.table
        return _check_table(self.features_.transform(batch.segmentations), batch.segmentations)
