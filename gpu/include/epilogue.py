"""The macros and arguments of epilogue.h, for convolutions and matrix products."""

import math
from typing import Any, NamedTuple

from gpu.include.post import PostCode, post_code
from gpu.runtime.launch import Input
from gpu.runtime.structs import Struct
from layouts.dtypes import DTYPES
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry
from opspec.ops.epilogue import EpilogueForm

_BIAS_AT = Struct("epilogue.h", "BiasAt")


def epilogue_code(problem: Problem[Any], form: EpilogueForm, has_table: bool = False) -> PostCode:
    bound = 2.0**31 if form.has_integer_sum and not form.has_float_bias else math.inf
    post = post_code(problem, form.residual_at, form.residual_decoding, bound, has_table)
    defines = {
        "DST": problem.output.dtype.upper(),
        "INTEGER_SUM": form.has_integer_sum,
        "STAYS_INTEGER": form.stays_integer(problem),
        "FLOAT_BIAS": not form.has_integer_sum or form.has_float_bias,
        "HAS_RESIDUAL": form.residual is not None,
        "RESIDUAL": (form.residual.dtype if form.residual else "f32").upper(),
    }
    return post._replace(defines=post.defines | defines)


class Epilogue(NamedTuple):
    defines: dict[str, Any]
    arguments: list[Any]  # for EPILOGUE_PARAMETERS


def epilogue_of(problem: Problem[Conv], has_table: bool = False) -> Epilogue:
    form = Geometry(problem).epilogue
    code, bias = epilogue_code(problem, form, has_table), form.bias
    base, dtype, count = (bias.offset([0]), DTYPES.index(bias.dtype), bias.count) if bias else (0, 0, 0)
    buffers = [bias and Input(2), form.residual and Input(len(problem.inputs) - 1), code.table]
    return Epilogue(code.defines, [*buffers, _BIAS_AT(base=base, dtype=dtype, count=count)])
