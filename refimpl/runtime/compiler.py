"""Numba's compiler, arranged to do each piece of work once.

As it comes, Numba optimizes every function three times, makes machine code and a Python wrapper for it, and then does
most of that again in each caller. Here a callee only becomes LLVM's text. The function that Python calls is optimized
once, with all its callees. This file uses Numba's private names, as `jit.py` does.
"""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen, compiler, registry, typed_passes, types, typing, untyped_passes
from numba.core.compiler_lock import global_compiler_lock

OPTIONS = {
    "nopython": True,
    "nogil": True,
    "fastmath": False,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}

# For closures, array expressions and inlining by Numba, none of which the kernels use.
_IDLE_PASSES = (
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """A loop over 16 lanes would be unrolled before the vectorizer saw it, and one of unknown length copied."""
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:  # a callee
                function.linkage = llvm.Linkage.internal
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _CalleeLibrary(_Library):
    def _optimize_final_module(self) -> None:
        return

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        kind = _CalleeLibrary if self.state.flags.no_compile else _Library
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()  # it would walk the growing graphs again and again, for a tenth of the time
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [each for each in manager.passes if each[0] not in _IDLE_PASSES]
        manager.finalize()
        return [manager]


class Dispatcher(registry.CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], for_python: bool = True) -> None:
        options = OPTIONS | {"no_cpython_wrapper": not for_python}
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Types a call from compiled code. A constant argument makes no signature of its own: LLVM folds it."""
        signature, arguments = self._compiler.fold_argument_types(arguments, keywords)
        callee = _callee(self, tuple(map(types.unliteral, arguments)))
        name = self.py_func.__name__
        return typing.make_concrete_template(name, name, [callee.signature]), signature, arguments, {}

    def get_overload(self, arguments: Any) -> Any:
        return _callee(self, tuple(arguments)).fndesc


@cache
def _callee(function: Dispatcher, arguments: tuple[Any, ...]) -> Any:
    flags = function.targetdescr.options.parse_as_flags(compiler.Flags(), OPTIONS)
    flags.no_compile = flags.no_cpython_wrapper = True
    flags.forceinline = all(isinstance(each, types.Number) for each in arguments)  # or no loop around it vectorises
    contexts = function.typingctx, function.targetctx
    with global_compiler_lock:
        result = compiler.compile_extra(*contexts, function.py_func, arguments, None, flags, {}, None, _Pipeline)
    function.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])
    return result
