"""A shorter compiler for the kernels, built on the internals of one Numba series.

It changes no result. Without it, kernels take several times as long to compile.
"""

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


def adapt_kernel(dispatcher: Any) -> None:
    share_machine_code(dispatcher)
    if hasattr(dispatcher._cache, "_cache_file"):
        dispatcher._cache.__class__ = DirectCache
        dispatcher._cache._cache_file.__class__ = CheckedCacheFile
