"""The convolution that takes every problem."""

import math
import struct

from gpu.include.addressing import shape_struct
from gpu.include.epilogue import epilogue_of
from gpu.ops.conv.conv_volume import volume_struct
from gpu.runtime.launch import Constant, Input, Launch, Output, Program, Traits, looping_groups
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry, spatial


def general(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry, epilogue, y = Geometry(problem), epilogue_of(problem), problem.output
    job = b"".join(map(volume_struct, (geometry.x, geometry.weights, y, geometry.residual or y)))
    for w in geometry.windows:
        tap_step = w.stride // math.gcd(w.stride, w.dilation) if geometry.is_transposed else 1
        job += struct.pack("<6q", w.size, w.kernel, w.stride, w.dilation, w.lower, tap_step)
    job += b"".join(shape_struct((*shape[:2], *spatial(shape))) for shape in (y.shape, y.written))
    count, features = math.prod(y.written), (geometry.group_inputs, geometry.group_outputs)
    job += struct.pack("<5q", count, *features, geometry.is_transposed, problem.op.zero_point)
    defines = {
        "SRC": geometry.x.dtype.upper(),
        "WEIGHTS": geometry.weights.dtype.upper(),
        "HOPPER": geometry.arithmetic == "hopper",
    }
    arguments = [Input(0), Input(1), Constant(geometry.weight_zero_points), Output(0), *epilogue.arguments, job]
    groups = looping_groups(count, traits)
    return [Launch(Program.of("conv_general.cl", defines | epilogue.defines), "conv_general", groups, arguments)]
