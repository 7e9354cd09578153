"""The attribute table of polygons."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.segmentation import Segmentation
from .._core.targets import count_overlaps
from .._io.data_arrays import is_data_array
from .._io.masks import read_label_map
from .._utils.validation import InvalidParameter, import_extra


def _reduce_to_segments(segmentation: Segmentation, values: Any) -> Any:
    """Replace a mask by its most frequent value in each segment. Other `values` pass through."""
    if is_data_array(values) and values.ndim > 1:
        values = read_label_map(values, segmentation)
    if getattr(values, "shape", None) != segmentation.shape:
        return values
    overlaps, classes = count_overlaps(segmentation.labels, values, None, segmentation.n_segments)
    indices = np.full(segmentation.n_segments, -1)
    if overlaps.nnz:
        indices = np.where(np.diff(overlaps.indptr) > 0, overlaps.argmax(axis=1), -1)
    return import_extra("pandas", "geo").Series(classes).reindex(indices).array


def make_attribute_table(segmentation: Any, properties: Any) -> Any:
    """Return a DataFrame with the column "label", then `properties`. Row i describes label i."""
    pandas, labels = import_extra("pandas", "geo"), np.arange(segmentation.n_segments)
    if properties is None:
        return pandas.DataFrame({"label": labels})
    if isinstance(properties, pandas.Series):
        properties = properties.to_frame("value" if properties.name is None else properties.name)
    elif not isinstance(properties, Mapping | pandas.DataFrame):
        values = np.asanyarray(
            _reduce_to_segments(segmentation, properties)
            if is_data_array(properties)
            else properties
        )
        is_table = values.ndim == 2 and values.shape != segmentation.shape
        properties = (
            {f"value_{index}": column for index, column in enumerate(values.T)}
            if is_table
            else {"value": values}
        )
    if isinstance(properties, Mapping):
        properties = {
            name: _reduce_to_segments(segmentation, values) for name, values in properties.items()
        }
        if any(np.ndim(values) > 1 for values in properties.values()):
            raise InvalidParameter(
                f"Each column of properties must have shape ({len(labels)},) or "
                f"{segmentation.shape}; got {[np.shape(each) for each in properties.values()]}."
            )
        is_constant = all(np.ndim(values) == 0 for values in properties.values())
        properties = pandas.DataFrame(properties, labels if is_constant else None)
    if len(properties) != len(labels):
        raise InvalidParameter(
            f"properties must have one row for each of the {len(labels)} segments; got "
            f"{len(properties)}."
        )

    table = properties.rename(columns=str)
    if "label" in table.index.names and "label" not in table:
        table = table.reset_index("label")
    if "label" not in table:  # A sorted table keeps its original row numbers as its index.
        is_permuted = table.index.sort_values().equals(pandas.RangeIndex(len(labels)))
        table.insert(0, "label", table.index if is_permuted else labels)
    table = table.reset_index(drop=True).sort_values("label", ignore_index=True)
    if "geometry" in table or not np.array_equal(table["label"], labels):
        raise InvalidParameter(
            "properties must have no column 'geometry', and a column 'label' only if it holds "
            "each segment's label once. Rename the column."
        )
    return table[["label", *table.columns.drop("label")]]


def holds_masks(properties: Any, shape: tuple[int, ...]) -> bool:
    """Return whether any of `properties` has a value for each pixel, not for each segment."""
    columns = properties.values() if isinstance(properties, Mapping) else [properties]
    return any(getattr(each, "shape", ())[-2:] == shape for each in columns)


def find_classes(table: Any) -> Any:
    """Return the column of `table` that holds classes, or None."""
    columns = {name.lower(): name for name in table.columns.drop("label")}
    if name := columns.get("classification", columns.get("class")):
        return table[name]
    if len(columns) != 1 or "name" in columns:  # QuPath reads that as the name of the object.
        return None
    column = table[table.columns.drop("label")[0]]
    is_class = column.dtype.kind == "O" or (column.name == "value" and column.dtype.kind in "biu")
    return column if is_class else None
