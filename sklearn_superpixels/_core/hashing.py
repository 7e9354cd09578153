"""Digests of images, parameters and functions, by their content."""

import dis
import io
import math
import os
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copyreg import dispatch_table
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import xxhash

from .._io.arrays import load_array
from .._io.data_arrays import is_data_array
from .._io.files import compute_file_digest, read_file_version
from .._io.metadata import ImageProperties
from .._io.readers import list_member_files
from .._utils.validation import InvalidParameter
from .persistence import VersionedState

BLOCK_BYTES = 1 << 24  # An array that is not contiguous is copied in blocks of this size.
_SCALAR_TYPES = frozenset((type(None), bool, int, float, complex, type(...)))
_STATELESS_TYPES = (io.IOBase, type(threading.Lock()), type(threading.RLock()))


@cache
def _is_library(module_name: str | None) -> bool:
    """Return whether a module is installed, so that its name and version identify its code."""
    if module_name in (None, "__main__", "__mp_main__") or module_name not in sys.modules:
        return False
    path = Path(vars(sys.modules[module_name]).get("__file__") or sysconfig.get_path("stdlib"))
    return (
        module_name.partition(".")[0] == __name__.partition(".")[0]
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or bool({"site-packages", "dist-packages"} & set(path.parts))
    )


def _make_qualified_name(module_name: str | None, name: str) -> str:
    package = sys.modules.get(str(module_name).partition(".")[0])
    return f"{module_name}:{name}:{getattr(package, '__dict__', {}).get('__version__')}"


@lru_cache(maxsize=4096)
def _list_names(code: CodeType, *operations: str) -> tuple[str, ...]:
    """List the arguments of the `operations` in `code` and in its nested functions."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname in operations]
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return tuple(sorted({*names, *(name for c in nested for name in _list_names(c, *operations))}))


def _list_attributes(attributes: dict[Any, Any]) -> list[Any]:
    """List the values, with their names as bytes: the name of an attribute refers to no file."""
    return [
        *(key.encode() if type(key) is str else key for key in attributes),
        *attributes.values(),
    ]


def _hash_array(array: np.ndarray) -> str:
    digest = xxhash.xxh3_128(f"{array.dtype.fields or array.dtype.str}{array.shape}".encode())
    if array.flags.c_contiguous and array.dtype.kind in "biuf":
        digest.update(array.data)
        return digest.hexdigest()
    array = np.atleast_1d(array)
    step = max(BLOCK_BYTES // max(array.itemsize * math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(array), step):
        digest.update(np.ascontiguousarray(array[start : start + step]).view(np.uint8).data)
    return digest.hexdigest()


@lru_cache(maxsize=2**16)
def _hash_single_file(path: str, *versions: object) -> str | None:
    """Return the digest of a file that refers to no other, by its and its directory's version."""
    is_single = os.path.isfile(path) and set(list_member_files(Path(path))) == {Path(path)}
    return compute_file_digest(Path(path)) if is_single else None


def describe_file(path: Any) -> list[str]:
    """Return the digest of an image file, then the relative path and digest of its other files."""
    with suppress(OSError):
        name = os.path.abspath(path)
        versions = read_file_version(name), read_file_version(os.path.dirname(name))
        if all(versions) and (digest := _hash_single_file(name, *versions)):
            return [digest]
    path = Path(path)
    others = {each for each in list_member_files(path)[1:] if each != path and each.is_file()}
    members = [f"{os.path.relpath(p, path.parent)} {compute_file_digest(p)}" for p in others]
    return [compute_file_digest(path), *sorted(members)]


class Hasher:
    """Computes digests that are equal for equal content, in any process.

    With `reads_files`, a path object stands for the content of its image file. With
    `follows_globals`, the user's own functions and classes include all that they refer to.
    `strings` collects the text and paths that were visited, as they may name files.
    """

    def __init__(self, *, reads_files: bool = False, follows_globals: bool = False) -> None:
        self.reads_files, self.follows_globals = reads_files, follows_globals
        self.strings: set[str] = set()
        self._visited: dict[int, tuple[str, Any]] = {}  # The reference keeps an id from reuse.

    def compute_digest(self, item: Any) -> str:
        """Return 32 hexadecimal digits, or the representation of a scalar."""
        kind = type(item)
        if kind in _SCALAR_TYPES:
            return repr(item)
        if kind is str:
            self.strings.add(item)
            return ascii(item)
        if kind in (bytes, bytearray):
            return xxhash.xxh3_128_hexdigest(item)
        if kind in (np.ndarray, np.memmap) and not item.dtype.hasobject:
            if item.dtype.kind == "U" and item.ndim == 1:
                self.strings.update(item.tolist())
            return _hash_array(item)
        if id(item) not in self._visited:
            self._visited[id(item)] = f"cycle{len(self._visited)}", item
            parts = ",".join(map(self.compute_digest, self._list_parts(item)))
            self._visited[id(item)] = xxhash.xxh3_128_hexdigest(parts.encode()), item
        return self._visited[id(item)][0]

    def _list_parts(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if kind in (tuple, list):
            return kind.__name__.encode(), *item
        if kind in (dict, MappingProxyType):
            return b"dict", *item, *item.values()
        if isinstance(item, set | frozenset):
            return b"set", ",".join(sorted(map(self.compute_digest, item))).encode()
        if isinstance(item, os.PathLike):
            return describe_file(item) if self.reads_files else (b"path", os.fspath(item))
        if isinstance(item, ImageProperties):  # Most fields are None, and most keys are of these.
            state = {key: value for key, value in vars(item).items() if value is not None}
            state.pop("sample", None)
            return kind.__name__, " ".join(keys := sorted(state)), *map(state.get, keys)
        if isinstance(item, VersionedState):
            return kind, item.__getstate__()
        if isinstance(item, type | FunctionType | CodeType | ModuleType):
            return self._list_code_parts(item)
        if isinstance(item, np.ma.MaskedArray):
            return b"masked", np.asarray(item), np.ma.getmaskarray(item)
        if isinstance(item, np.ndarray):
            values = item.ravel().tolist() if item.dtype.hasobject else np.asarray(item)
            return kind, item.shape, values, getattr(item, "__dict__", None)
        if is_data_array(item) and hasattr(item, "variable"):
            variables = {None: item.variable, **item.coords.variables}.items()
            return [
                (name, v.dims, v.attrs, v.encoding, load_array(v.data)) for name, v in variables
            ]
        if hasattr(kind, "detach") and hasattr(kind, "cpu"):  # A tensor pickles its address.
            values = item.detach().cpu()
            is_narrow = values.is_floating_point() and values.element_size() < 4
            return (
                str(item.dtype),
                str(item.device),
                (values.float() if is_narrow else values).numpy(),
            )
        if hasattr(kind, "__array__") and hasattr(item, "dtype"):  # A lazy one pickles its address.
            return kind, load_array(item), item.index if hasattr(kind, "iloc") else None
        return self._list_pickled_parts(item)

    def _list_pickled_parts(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if isinstance(item, _STATELESS_TYPES) and not isinstance(item, io.BytesIO | io.StringIO):
            return (kind,)
        if isinstance(item, property):
            return (item.fget,)
        if isinstance(item, staticmethod | classmethod):
            return kind, item.__func__
        if isinstance(item, weakref.ref):
            return (item(),)
        try:
            parts = dispatch_table[kind](item) if kind in dispatch_table else item.__reduce_ex__(4)
        except Exception as error:
            raise InvalidParameter(
                f"memory needs the state of each object that a result depends on, but a "
                f"{kind.__module__}.{kind.__qualname__} cannot be pickled. Create that object in a "
                "function with functools.cache, or set memory=None."
            ) from error
        if isinstance(parts, str):  # A global name, as of a built-in or a cached function.
            name = _make_qualified_name(getattr(item, "__module__", None), parts)
            return name, getattr(item, "__wrapped__", None)
        parts = [list(each) if isinstance(each, Iterator) else each for each in parts]
        if len(parts) > 2 and type(state := parts[2]) is dict:
            parts[2] = _list_attributes(state)
        return parts

    def _list_code_parts(self, item: Any) -> Iterable[Any]:
        if isinstance(item, CodeType):
            names = repr((item.co_names, item.co_varnames)).encode()
            return item.co_code, item.co_consts, names, item.co_exceptiontable
        is_module = isinstance(item, ModuleType)
        module_name = item.__name__ if is_module else item.__module__
        name = _make_qualified_name(module_name, "" if is_module else item.__qualname__)
        if isinstance(item, FunctionType):
            is_imported = vars(sys.modules.get(module_name, sys)).get(item.__qualname__) is item
            if is_imported and _is_library(module_name):
                return (name,)
            variables = list(self._generate_variables(item))
            return item.__code__, item.__defaults__, item.__kwdefaults__, vars(item), variables
        if _is_library(module_name) or not self.follows_globals:
            return (name,)
        attributes = {
            key: value
            for key, value in sorted(vars(item).items())
            if not key.startswith(("__", "_abc_")) or isinstance(value, FunctionType)
        }
        return getattr(item, "__bases__", None), _list_attributes(attributes)

    def _generate_variables(self, function: FunctionType) -> Iterator[Any]:
        """Yield the nonlocal and global values that `function` reads."""
        code, namespace = function.__code__, function.__globals__
        pending = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable is not assigned yet.
                pending.append(cell.cell_contents)
        if self.follows_globals and not _is_library(namespace.get("__name__")):
            pending += [namespace.get(name) for name in _list_names(code, "LOAD_GLOBAL")]
            for name in _list_names(code, "IMPORT_NAME"):  # Such a module may not be loaded yet.
                with suppress(ImportError, ValueError, AttributeError):
                    self.strings.add(str(find_spec(name).origin))  # type: ignore[union-attr]
        modules = set()
        while pending:
            value = pending.pop()
            if not isinstance(value, ModuleType) or _is_library(value.__name__):
                yield value
            elif value not in modules:  # Of the user's own module, only the names in use count.
                modules.add(value)
                pending += [vars(value).get(name) for name in _list_names(code, "LOAD_ATTR")]
