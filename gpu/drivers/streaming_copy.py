"""A copy that bypasses the CPU's caches. A GPU fetches lines that are dirty in those at half its usual rate.

NumPy and the C library have no call for that, so LLVM, which Numba brings, compiles the loop.
"""

import ctypes
from collections.abc import Callable

from layouts.dtypes import Array

_LINE = 64
_LOOP = """
define void @copy(ptr %to, ptr %from, i64 %lines) {
start:
  br label %next
next:
  %line = phi i64 [0, %start], [%following, %next]
  %source = getelementptr <8 x i64>, ptr %from, i64 %line
  %target = getelementptr <8 x i64>, ptr %to, i64 %line
  %bytes = load <8 x i64>, ptr %source, align 1
  store <8 x i64> %bytes, ptr %target, align 64, !nontemporal !0
  %following = add i64 %line, 1
  %is_last = icmp eq i64 %following, %lines
  br i1 %is_last, label %end, label %next
end:
  fence seq_cst
  ret void
}
!0 = !{i32 1}
"""


class StreamingCopy:
    def __init__(self) -> None:
        from llvmlite import binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(features=llvm.get_host_cpu_features().flatten())
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_LOOP, llvm.create_context()), machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)  # it releases the GIL
        self._lines: Callable[[int, int, int], None] = signature(self._engine.get_function_address("copy"))

    def __call__(self, target: Array, source: Array) -> None:
        """Both are bytes, of one length, and the target is contiguous."""
        address = target.ctypes.data
        lines = 0 if address % _LINE or not source.flags.c_contiguous else source.size // _LINE
        if lines:
            self._lines(address, source.ctypes.data, lines)
        if lines * _LINE < source.size:
            target[lines * _LINE :] = source[lines * _LINE :]
