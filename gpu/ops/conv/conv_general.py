"""The convolution that takes every problem."""

import math

from gpu.include.addressing import shape_struct
from gpu.include.epilogue import epilogue_of
from gpu.ops.conv.conv_volume import volume_struct
from gpu.runtime.launch import Constant, Input, Launch, Output, Program, Traits, looping_groups
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry, spatial

_WINDOW = Struct("conv_general.cl", "Window")
_ARGS = Struct("conv_general.cl", "GeneralConvArgs")


def general(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry, epilogue, y = Geometry(problem), epilogue_of(problem), problem.output
    windows = []
    for w in geometry.windows:
        tap_step = w.stride // math.gcd(w.stride, w.dilation) if geometry.is_transposed else 1
        windows.append(
            _WINDOW(size=w.size, taps=w.kernel, stride=w.stride, dilation=w.dilation, lower=w.lower, tap_step=tap_step)
        )
    shape, written = (shape_struct((*sizes[:2], *spatial(sizes))) for sizes in (y.shape, y.written))
    count = math.prod(y.written)
    args = _ARGS(
        x=volume_struct(geometry.x),
        weights=volume_struct(geometry.weights),
        y=volume_struct(y),
        residual=volume_struct(geometry.residual or y),
        windows=windows,
        shape=shape,
        written=written,
        count=count,
        group_inputs=geometry.group_inputs,
        group_outputs=geometry.group_outputs,
        is_transposed=geometry.is_transposed,
        zero_point=problem.op.zero_point,
    )
    defines = {
        "SRC": geometry.x.dtype.upper(),
        "WEIGHTS": geometry.weights.dtype.upper(),
        "HOPPER": geometry.arithmetic == "hopper",
    }
    arguments = [Input(0), Input(1), Constant(geometry.weight_zero_points), Output(0), *epilogue.arguments, args]
    groups = looping_groups(count, traits)
    return [Launch(Program.of("conv_general.cl", defines | epilogue.defines), "conv_general", groups, arguments)]
