"""Cache keys for ``Pipeline(memory=...)`` that cover masks and the content of files.

A Pipeline hashes X and y before any step sees them, so this cannot be done inside an estimator.
Importing this module wraps `joblib.Memory.cache`, for Pipelines that hold one of our steps only.
"""

import os
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from joblib.hashing import NumpyHasher

from .._io.files import compute_file_digest, is_path
from .._io.readers import list_member_files
from .persistence import VersionedState

_original_cache = joblib.Memory.cache


class _ContentHasher(NumpyHasher):
    """Hashes masked arrays with their masks, and collects the paths of existing files."""

    def __init__(self) -> None:
        super().__init__()
        self.paths: dict[Path, None] = {}

    def save(self, item: Any) -> None:
        is_text = getattr(getattr(item, "dtype", None), "kind", "") in ("O", "U", "T")
        if isinstance(item, np.ma.MaskedArray):
            item = (type(item), np.asarray(item), np.ma.getmaskarray(item))
        elif is_text and getattr(item, "ndim", 0) == 1 and hasattr(item, "tolist"):
            item = (type(item), item.tolist(), getattr(item, "index", None))
        elif is_path(item) and os.path.isfile(item):
            self.paths[Path(item).absolute()] = None
        super().save(item)


def _compute_key(arguments: Any) -> str:
    key = (hasher := _ContentHasher()).hash(arguments)
    files = dict.fromkeys(each for path in hasher.paths for each in list_member_files(path))
    digests = [(str(path), compute_file_digest(path)) for path in files if path.is_file()]
    return str(joblib.hash((key, digests)))


def _holds_own_step(estimator: Any) -> bool:
    if isinstance(estimator, VersionedState):
        return True
    if isinstance(estimator, list | tuple):
        return any(map(_holds_own_step, estimator))
    is_estimator = hasattr(type(estimator), "get_params")
    return is_estimator and _holds_own_step([*estimator.get_params(deep=False).values()])


def _run_step(key: str, step: Callable[[], Any]) -> Any:
    return step()


@wraps(_original_cache)
def _cache(memory: Any, func: Any = None, ignore: Any = None, *args: Any, **options: Any) -> Any:
    cached = _original_cache(memory, func, ignore, *args, **options)
    if getattr(func, "__module__", None) != "sklearn.pipeline" or memory.location is None:
        return cached

    def call_step(*arguments: Any, **keywords: Any) -> Any:
        if not _holds_own_step([keywords.get("caller"), *arguments[:1]]):
            return cached(*arguments, **keywords)
        hashed = {name: value for name, value in keywords.items() if name not in (ignore or ())}
        run_cached = _original_cache(memory, _run_step, ["step"], *args, **options)
        return run_cached(_compute_key((arguments, hashed)), partial(func, *arguments, **keywords))

    return call_step


joblib.Memory.cache = _cache
