"""All of Numba's machinery: the JIT decorators, parallel execution, and a vector type."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from ..._utils.threads import get_thread_count, run_in_threads
from .compilation import (
    CompilationNotice,
    compute_fingerprint,
    defer_interrupts,
    pause_garbage_collection,
)
from .vector import disable_unrolling as disable_unrolling

type Kernel = Callable[..., Any]

TESTED_NUMBA_SERIES = (0, 68)
IS_SHORT_PIPELINE = numba.version_info.short == TESTED_NUMBA_SERIES and not os.environ.get(
    "SUPERPIXELS_DEFAULT_PIPELINE"
)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
if IS_SHORT_PIPELINE:
    from . import short_pipeline

    _OPTIONS |= short_pipeline.OPTIONS

_FINGERPRINT = compute_fingerprint(
    Path(__file__).parents[1], (numba.config.BOUNDSCHECK, IS_SHORT_PIPELINE)
)
event.register("numba:compile", CompilationNotice(__name__.rpartition(".")[0]))


def _make_dispatcher(function: Kernel, role: str, **options: Any) -> Any:
    vars(function)["jit_role"] = role
    dispatcher = numba.njit(**options, **_OPTIONS)(function)
    if numba.config.DISABLE_JIT:
        return dispatcher
    if IS_SHORT_PIPELINE:
        short_pipeline.adapt_dispatcher(dispatcher)
    if role != "inline":
        with suppress(RuntimeError):  # No cache directory is writable.
            dispatcher.enable_caching()
        if IS_SHORT_PIPELINE:
            short_pipeline.adapt_cache(dispatcher)
    dispatcher.compile = defer_interrupts()(pause_garbage_collection()(dispatcher.compile))
    return dispatcher


def _make_kernel(function: Kernel, role: str) -> Kernel:
    if numba.config.DISABLE_JIT:
        return function
    function.__qualname__ += f"_{_FINGERPRINT}"
    callee = _make_dispatcher(
        function, role, forceinline=False, no_cpython_wrapper=IS_SHORT_PIPELINE
    )
    if not IS_SHORT_PIPELINE:
        return callee
    dispatcher = _make_dispatcher(short_pipeline.make_entry_point(callee), "driver")
    dispatcher.callee = callee
    return dispatcher


def kernel(function: Kernel) -> Kernel:
    """Compile `function` on first use, release the GIL in it, and cache it on disk if possible.

    Other kernels call its machine code, so it must be a global of its module, and is not inlined.
    """
    return _make_kernel(function, "kernel")


def driver(function: Kernel) -> Kernel:
    """Like `kernel`, for a function without a hot loop of its own, which compiles unoptimized."""
    return _make_kernel(function, "driver")


def inline(function: Kernel) -> Kernel:
    """Compile `function` into the kernels that call it."""
    return _make_dispatcher(function, "inline", forceinline=True, no_cpython_wrapper=True)


def stage(function: Kernel) -> Kernel:
    """Keep `function` as Python, where it can use threads, and let kernels compile it too."""
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = _make_dispatcher(function, "inline", forceinline=False, no_cpython_wrapper=True)
    # Numba types a global by `_numba_type_`, which refers to `dispatcher` only weakly.
    vars(function).update(dispatcher=dispatcher, _numba_type_=numba.types.Dispatcher(dispatcher))
    return function


def run_parallel(function: Kernel, start: int, stop: int, *args: Any) -> None:
    """Call the kernel ``function(start, stop, *args)``, with the range split among the threads.

    The result must not depend on the split. In compiled code this is a plain call.
    """
    if (count := get_thread_count()) == 1:
        function(start, stop, *args)
    else:
        bounds = [start + (stop - start) * i // count for i in range(count + 1)]
        run_in_threads(lambda i: function(bounds[i], bounds[i + 1], *args), range(count))


# An `overload` would do, but it optimizes the callee again at every call site.
@infer_global(run_parallel)
class _RunParallelTemplate(AbstractTemplate):
    def generic(self, args: Any, kwargs: Any) -> Any:
        return numba.types.none(args[0], *args[0].get_call_type(self.context, args[1:], {}).args)


@lower_builtin(run_parallel, numba.types.VarArg(numba.types.Any))
def _lower_run_parallel(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    function, *argument_types = signature.args
    return context.get_function(function, numba.types.none(*argument_types))(builder, args[1:])
