"""Numba code libraries that fully optimize and emit only kernels, and each of them only once.

Numba's own library optimizes and emits every function, and does both again in every direct or
indirect caller.
"""

import pkgutil
from functools import partial
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary


def _disable_optimization(module: Any) -> None:
    for function in module.functions:
        if not function.is_declaration and b"alwaysinline" not in b" ".join(function.attributes):
            function.add_function_attribute("noinline")
            function.add_function_attribute("optnone")


class _Library(JITCodeLibrary):
    def _simplify(self, module: Any) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_functions(self, module: Any) -> None:
        self._simplify(module)  # Without this before inlining, some kernels are up to 45% slower.


class InlineLibrary(_Library):
    """Simplified LLVM IR, which becomes machine code only as a part of its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class DriverLibrary(_Library):
    """Machine code that spends its time in the kernels that it calls, and is not optimized."""

    def _optimize_functions(self, module: Any) -> None:
        if "cpython" not in "".join(function.name for function in module.functions):
            self._simplify(module)

    def _link_callees(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:  # Linked from another library.
                function.linkage = llvm.Linkage.internal

    def _optimize_final_module(self) -> None:
        self._link_callees()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())
        _disable_optimization(self._final_module)


class KernelLibrary(DriverLibrary):
    """The optimized machine code of a kernel, with all callees except other kernels."""

    def _optimize_final_module(self) -> None:
        self._link_callees()
        self._simplify(self._final_module)
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


def _load_kernel(path: str, argument_types: tuple[Any, ...], symbol: str) -> None:
    """Load or compile the kernel at `path`, and resolve `symbol` to its machine code.

    Symbols contain a counter, so the kernel's own differs if another process compiled it.
    """
    dispatcher = pkgutil.resolve_name(path).callee
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    llvm.add_symbol(symbol, result.library.get_pointer_to_function(result.fndesc.mangled_name))


def share_machine_code(dispatcher: Any) -> None:
    """Make compiled callers of `dispatcher` call its machine code instead of linking its IR."""
    add_overload, context = dispatcher.add_overload, dispatcher.targetctx
    path = f"{dispatcher.py_func.__module__}:{dispatcher.py_func.__name__}"

    def add_shared_overload(result: Any) -> None:
        add_overload(result)
        empty_library = InlineLibrary(result.codegen, path)
        empty_library._shared_module, empty_library._finalized = empty_library._final_module, True
        # A caller inherits `_reload_init`, and runs it when it is loaded from the disk cache.
        empty_library._reload_init.add(
            partial(_load_kernel, path, result.signature.args, result.fndesc.mangled_name)
        )
        context.remove_user_function(result.entry_point)
        context.insert_user_function(result.entry_point, result.fndesc, [empty_library])

    dispatcher.add_overload = add_shared_overload
