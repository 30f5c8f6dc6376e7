"""The problems that most of a model's time goes to. Their kernels should spill no registers on any GPU."""

from typing import Any

from layouts import Layout
from opspec import Affine, LeakyRelu, Quantize
from opspec.op import Problem, describe
from opspec.ops.attention import Attention
from opspec.ops.conv import Conv
from opspec.ops.matmul import Matmul
from opspec.ops.mvn import Mvn
from opspec.ops.softmax import Softmax


def _conv(dtype: str, features: int, accumulate: str = "fma") -> Problem[Any]:
    format, weights = ("b_fs_zyx_fsv32", "i8") if dtype == "u8" else ("b_fs_zyx_fsv16", dtype)
    inputs = [Layout((1, features, 64, 64, 64), dtype, format), Layout((features, features, 3, 3, 3), weights)]
    post = [Affine(0.01), LeakyRelu(0.01), Quantize(0.1)] if dtype == "u8" else None
    return describe(Conv(pads=1, accumulate=accumulate), inputs, post=post)


def _matmul(dtype: str, rows: int, accumulate: str = "fma") -> Problem[Any]:
    inputs = [Layout((rows, 4096), dtype), Layout((4096, 4096), dtype)]
    return describe(Matmul(transpose_b=True, accumulate=accumulate), inputs)


def _int8_row() -> Problem[Any]:
    inputs = [Layout((1, 4096), "bf16"), Layout((4096, 4096), "i8"), Layout((4096, 128), "bf16")]
    return describe(Matmul(transpose_b=True, accumulate="int8", code_type="i8"), inputs)


def _attention(queries: int, accumulate: str) -> Problem[Any]:
    inputs = [Layout((1, 32, queries, 128), "bf16"), *[Layout((1, 8, 4096, 128), "bf16")] * 2]
    return describe(Attention(causal=True, accumulate=accumulate), inputs)


MAIN_PROBLEMS = {
    "conv, INT8, 64 features": _conv("u8", 64),
    "conv, INT8, 32 features": _conv("u8", 32),
    "conv, f32": _conv("f32", 64),
    "conv, f16 hopper": _conv("f16", 64, "hopper"),
    "matmul, INT8": _matmul("i8", 4096),
    "matmul, f32": _matmul("f32", 4096),
    "matmul, bf16 hopper": _matmul("bf16", 4096, "hopper"),
    "matmul, bf16, one row": _matmul("bf16", 1),
    "matmul, int8, one row": _int8_row(),
    "attention, prefill": _attention(4096, "fma"),
    "attention, decode": _attention(1, "fma"),
    "attention, prefill, hopper": _attention(4096, "hopper"),
    "instance norm": describe(Mvn((2, 3, 4)), [Layout((1, 32, 128, 128, 128), "f16", "b_fs_zyx_fsv16")]),
    "layer norm": describe(Mvn((1,)), [Layout((8192, 5120), "f16")]),
    "softmax": describe(Softmax(), [Layout((32, 12, 512, 512), "f16")]),
}
