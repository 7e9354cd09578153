"""A Numba compiler pipeline with only the passes that the kernels need.

It does not support closures, comprehensions, generators, `with`, `literal_unroll` or Numba's
``inline="always"``. Other users of Numba in the process keep the default pipeline.
"""

from functools import cache
from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass
from numba.core.registry import cpu_target

from .libraries import DriverLibrary, InlineLibrary, KernelLibrary
from .typing_context import INFERENCE_CONTEXT, LOWERING_CONTEXT


@register_pass(mutates_CFG=False, analysis_only=True)
class _DisableReferenceCounting(AnalysisPass):
    """Turn off reference counting in a function that only borrows the arrays of its caller."""

    _name = f"{__name__}.disable_reference_counting"

    def __init__(self) -> None:  # Abstract in the base class.
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        def holds_array(value_type: Any) -> bool:
            return bool(state.targetctx.data_model_manager[value_type].contains_nrt_meminfo())

        def may_allocate(expression: Any, signature: Any) -> bool:
            if signature is None:
                return False
            operation = getattr(expression, "op", None)
            if operation in ("getitem", "static_getitem"):  # A view, unless an array indexes.
                return holds_array(signature.args[1])
            if operation is None:  # Assigning an array to a slice may copy it first.
                return any(map(holds_array, signature.args[1:]))
            return holds_array(signature.return_type)

        state.targetctx.enable_nrt = holds_array(state.return_type) or any(
            may_allocate(*call) for call in state.calltypes.items()
        )
        return False


class _PassManager(PassManager):
    _ENFORCING = False  # Numba would analyze the lifetime of variables again after every pass.


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    _DisableReferenceCounting,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)

_LIBRARIES = frozendict(inline=InlineLibrary, kernel=KernelLibrary, driver=DriverLibrary)

# Each call parses an LLVM module.
_get_abi_size = cache(cpu_target.target_context.get_abi_sizeof)


class Compiler(CompilerBase):
    """Compiles kernels and drivers to machine code, and any other function to LLVM IR."""

    def define_pipelines(self) -> list[Any]:
        state, context = self.state, self.state.targetctx  # A copy for this compilation.
        state.typingctx, context.typing_context = INFERENCE_CONTEXT, LOWERING_CONTEXT
        context.get_abi_sizeof = _get_abi_size
        library_class = _LIBRARIES[state.func_id.func.jit_role]
        state.library = library_class(context.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        if library_class is InlineLibrary:
            # The entry point is only a key here, but Numba requires a unique built-in function.
            context.get_executable = lambda library, *_: library.__sizeof__
        manager = _PassManager("nopython")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass, compiler_pass.name())
        manager.finalize()
        return [manager]
