"""What follows the sum in every convolution kernel: bias, post-ops, residual and the rounding of the store."""

import struct
from typing import Any, NamedTuple

from gpu.include.post import post_code
from gpu.runtime.launch import Input
from layouts.dtypes import DTYPES
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry


class Epilogue(NamedTuple):
    defines: dict[str, Any]
    arguments: list[Any]  # for EPILOGUE_PARAMETERS


def epilogue_of(problem: Problem[Conv]) -> Epilogue:
    geometry = Geometry(problem)
    bias, residual = geometry.bias, geometry.residual
    post = post_code(problem, problem.op.residual_at)
    defines = {
        "DST": geometry.y.dtype.upper(),
        "INTEGER_SUM": geometry.is_integer,
        "STAYS_INTEGER": geometry.stays_integer,
        "FLOAT_BIAS": not geometry.is_integer or (bias is not None and bias.dtype != "i32"),
        "HAS_RESIDUAL": residual is not None,
        "RESIDUAL": (residual.dtype if residual else "f32").upper(),
    }
    bias_at = (bias.offset([0]), DTYPES.index(bias.dtype), bias.count) if bias else (0, 0, 0)
    buffers = [bias and Input(2), residual and Input(len(problem.inputs) - 1), post.table]
    return Epilogue(post.defines | defines, [*buffers, struct.pack("<qII", *bias_at)])
