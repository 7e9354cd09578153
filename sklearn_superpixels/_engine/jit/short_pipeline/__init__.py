"""A shorter compiler for the kernels, built on the internals of one Numba series.

It changes no result. Without it, kernels take several times as long to compile.
"""

from functools import update_wrapper
from typing import Any

from .compiler import Compiler
from .libraries import share_machine_code
from .workarounds import (
    CheckedCacheFile,
    DirectCache,
    box_without_python_calls,
    ignore_literal_arguments,
)

OPTIONS = frozendict(pipeline_class=Compiler)


def adapt_dispatcher(dispatcher: Any) -> None:
    dispatcher.compile = box_without_python_calls()(dispatcher.compile)
    ignore_literal_arguments(dispatcher)


def adapt_cache(dispatcher: Any) -> None:
    if hasattr(dispatcher._cache, "_cache_file"):
        dispatcher._cache.__class__ = DirectCache
        dispatcher._cache._cache_file.__class__ = CheckedCacheFile


def make_entry_point(callee: Any) -> Any:
    """Return a function that only calls the dispatcher `callee`, with the same parameters.

    It carries the CPython wrapper, which thus compiles only for the kernels that Python calls.
    """
    share_machine_code(callee)
    function, code = callee.py_func, callee.py_func.__code__
    parameters = ", ".join(code.co_varnames[: code.co_argcount])
    source = compile(f"lambda {parameters}: callee({parameters})", code.co_filename, "eval")
    entry_point = update_wrapper(eval(source, {"callee": callee}), function, updated=())
    entry_point.__qualname__ += "_entry"
    del entry_point.__wrapped__
    return entry_point
