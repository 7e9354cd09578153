"""Workarounds that depend on Numba's internals. Each has a test in tests/engine/test_jit.py."""

import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
from numba.core import boxing, pythonapi
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys


def _load_constant(context: Any, value: object) -> Any:
    return context.env_manager.read_const(context.env_manager.add_const(value))


def _box_array(array_type: Any, value: Any, context: Any) -> Any:
    context.pyapi.unserialize = lambda _: _load_constant(context, array_type.box_type)
    array = boxing.box_array(array_type, value, context)
    del context.pyapi.unserialize
    return array


def _box_named_tuple(tuple_type: Any, value: Any, context: Any) -> Any:
    fields = boxing.box_tuple(tuple_type, value, context)
    arguments = _load_constant(context, tuple_type.instance_class), fields
    record = context.pyapi.call_function_objargs(_load_constant(context, tuple.__new__), arguments)
    context.pyapi.decref(fields)
    return record


@contextmanager
def box_without_python_calls() -> Iterator[None]:
    """Compile functions that return arrays and named tuples without running Python code.

    Numba's own conversion unpickles the result's class in Python. A signal that arrived during the
    kernel is handled there, and the unchecked KeyboardInterrupt becomes a SystemError.
    """
    boxers, types = pythonapi._boxers.functions, numba.types
    replacements = {types.Array: _box_array} | dict.fromkeys(
        [types.NamedTuple, types.NamedUniTuple], _box_named_tuple
    )
    with global_compiler_lock:
        originals = {key: boxers[key] for key in replacements}
        boxers.update(replacements)
        try:
            yield
        finally:
            boxers.update(originals)


class CheckedCacheFile(IndexDataCacheFile):
    """Numba's cache files, where a corrupt file is a cache miss and a failed write is ignored."""

    def _load_index(self) -> Any:
        with suppress(Exception):  # Unpickling corrupt data can raise any exception.
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> Any:
        with suppress(Exception):
            checksum, payload = super()._load_data(name)
            return pickle.loads(payload) if zlib.crc32(payload) == checksum else None

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump(data)
        with suppress(OSError):
            super().save(key, (zlib.crc32(payload), payload))


class DirectCache(FunctionCache):
    """Loads machine code without importing Numba's implementations, which only compiling needs."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)


def ignore_literal_arguments(dispatcher: Any) -> None:
    """Compile `dispatcher` once per argument type, not once per constant that a caller passes."""
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kwargs: get_template(
        tuple(map(numba.types.unliteral, args)), kwargs
    )
