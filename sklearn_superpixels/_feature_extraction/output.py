"""The row index and the output container of a table with a row for each superpixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import get_config
lazy import pandas

from .._utils.arrays import FloatArray, IndexArray


def make_row_index(row_counts: Sequence[int]) -> IndexArray:
    """Return the image position and the label of each row, from each image's row count."""
    positions = np.repeat(np.arange(len(row_counts)), row_counts)
    labels = np.arange(len(positions)) - np.cumsum([0, *row_counts])[positions]
    return np.column_stack([positions, labels])


def format_table(transformer: Any, table: FloatArray, row_counts: Sequence[int]) -> Any:
    """Convert `table` to a data frame if the transformer's `set_output` selects pandas.

    scikit-learn's own wrapper would index the rows like X, which has one entry for each image.
    """
    output = getattr(transformer, "_sklearn_output_config", {}).get("transform")
    if (output or get_config()["transform_output"]) != "pandas":
        return table
    index = pandas.MultiIndex.from_arrays(make_row_index(row_counts).T, names=["image", "label"])
    return pandas.DataFrame(table, index, transformer.get_feature_names_out(), copy=False)
