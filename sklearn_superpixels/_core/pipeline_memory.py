"""Cache keys for ``Pipeline(memory=...)`` that cover masks and the content of files.

A Pipeline hashes X and y before any step sees them, so this cannot be done inside an estimator.
Importing this module wraps `joblib.Memory.cache`, for Pipelines that hold one of our steps only.
"""

import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import joblib

from .._io.files import is_zarr_directory
from .persistence import VersionedState
lazy from .hashing import Hasher, describe_file

_original_cache = joblib.Memory.cache


def _compute_key(arguments: Any) -> str:
    key = (hasher := Hasher()).compute_digest(arguments)
    names = (name for name in hasher.strings if os.path.isfile(name) or is_zarr_directory(name))
    paths = sorted(map(os.path.abspath, names))
    return hasher.compute_digest((key, [(path, describe_file(path)) for path in paths]))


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
