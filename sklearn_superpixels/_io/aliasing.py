"""Detection of an output that shares storage with an input, under any name."""

import gc
import inspect
import io
import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cached_property
from numbers import Number
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from .readers import list_member_files


def _identify_file(path: Any) -> Hashable | None:
    """Return the device and inode, which all paths and links to one file have in common."""
    try:
        status = os.stat(path)
    except OSError, TypeError, ValueError:
        return None
    return status.st_dev, status.st_ino


def _identify_zarr_array(store: Any, array_path: str) -> Hashable | None:
    while hasattr(store, "_store"):  # Logging and caching wrappers.
        store = store._store
    if hasattr(store, "_store_dict"):
        return id(store._store_dict), f"{getattr(store, 'path', '')}/{array_path}".strip("/")
    root = getattr(store, "root", None) or getattr(store, "path", None)
    if root is None:
        return None
    location = os.path.join(root, array_path).rstrip("/")
    return _identify_file(location) or (_identify_file(root), location)  # Local, or else remote.


def _identify_storage(item: Any) -> Hashable | None:
    """Return a key that is equal for all handles of one file or stored array, if `item` is one."""
    if isinstance(item, str | os.PathLike):
        return _identify_file(item)
    if isinstance(item, io.IOBase):
        return _identify_file(getattr(item, "name", None))
    if isinstance(item, np.ndarray):
        return _identify_file(getattr(item, "filename", None)) or _identify_storage(item.base)
    if hasattr(type(item), "store_path"):
        return _identify_zarr_array(item.store_path.store, item.store_path.path)
    if type(item).__module__.startswith("h5py") and hasattr(item, "dtype"):
        return _identify_file(item.file.filename), item.name
    return None


def _list_dependencies(item: Any) -> list[Any]:
    """Return the objects that would be pickled with `item`, such as a Dask array's graph."""
    if isinstance(item, str | bytes | Number | np.ndarray | np.generic | type | ModuleType):
        return []
    if type(item) in (list, tuple, set, frozenset):
        return gc.get_referents(item)
    if isinstance(item, dict):
        return list(item.values())
    with suppress(Exception):  # Locks and open handles cannot be pickled.
        if isinstance(item, FunctionType):
            scope = inspect.getclosurevars(item)
            variables = [value for value in scope.globals.values() if not callable(value)]
            return [scope.nonlocals, variables, item.__defaults__]
        return [item.__reduce_ex__(5)]
    return []


def _walk_dependencies(root: Any) -> Iterator[tuple[Any, Hashable | None]]:
    """Yield each object that `root` reads from, with its storage key."""
    pending, visited = [root], {}
    while pending:
        item = pending.pop()
        if id(item) not in visited:
            visited[id(item)] = item  # The reference keeps the id from being reused.
            storage = _identify_storage(item)
            yield item, storage
            if storage is None:
                pending += _list_dependencies(item)
            elif isinstance(item, str | os.PathLike):
                yield from ((each, _identify_file(each)) for each in list_member_files(Path(item)))


class InputStorage:
    """All that some inputs read from, to check any number of outputs against."""

    def __init__(self, source: Any) -> None:
        self._source = source

    @cached_property
    def _contents(self) -> tuple[list[Any], set[Hashable | None]]:
        items, keys = zip(*_walk_dependencies(self._source), strict=True)
        return list(items), set(keys) - {None}

    def is_changed_by(self, out: Any) -> bool:
        """Return whether writing to `out` may change an input."""
        if isinstance(out, str | os.PathLike):
            return os.path.exists(out) and _identify_file(out) in self._contents[1]
        items, keys = self._contents
        return _identify_storage(out) in keys or any(
            np.may_share_memory(item, out)
            if isinstance(item, np.ndarray) and isinstance(out, np.ndarray)
            else item is out
            for item in items
        )
