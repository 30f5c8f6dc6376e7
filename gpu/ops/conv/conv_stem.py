"""The launch of conv_stem.cl: INT8 3x3 layers on at most four features."""

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.include.epilogue import epilogue_of
from gpu.ops.conv.conv_mma_operands import has_packs
from gpu.ops.conv.conv_portable import ITEMS, Tile, Tiling
from gpu.ops.conv.conv_volume import volume_struct
from gpu.runtime.launch import (
    Input,
    Launch,
    Output,
    Program,
    Traits,
    Variant,
    also_for_nvidia,
    groups_for,
    lacks_dot_product,
    require,
)
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry

_COLUMNS = 64
_ARGS = Struct("conv_stem.cl", "StemArgs")


def _geometry(problem: Problem[Conv]) -> Geometry:
    geometry = Geometry(problem)
    x, y = geometry.x, geometry.y
    require(geometry.is_integer, "the input is not 8-bit")
    require(geometry.groups == 1 and geometry.group_inputs <= 4, "has groups, or more than 4 input features")
    require(x.rank == 4 and geometry.kernel == (1, 3, 3), "needs 3x3 taps in 2D")
    require(x.count, "the input is empty")
    require(y.itemsize <= 4, "the output is 64-bit")
    require(y.written[0] == y.shape[0], "the output's batch has tail lanes")
    centre = 128 if geometry.weights.dtype == "u8" else 0
    require((geometry.weight_zero_points == centre).all(), "the weights less their zero points may not fit in i8")
    reaches = (w.lower + w.size + w.upper + w.reach + w.stride + w.dilation for w in geometry.windows)
    require(max(x.size, y.size, *reaches) < INDEX_LIMIT // 2, "an index needs more than 30 bits")
    return geometry


def _launches(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry, epilogue = _geometry(problem), epilogue_of(problem, has_table=True)
    x, y, residual, windows = geometry.x, geometry.y, geometry.residual, geometry.windows[1:]
    positions, sets = y.count // y.shape[1], groups_for(y.written[1], _COLUMNS)
    sides = [y, residual] if residual else [y]
    is_narrow = y.shape[1] <= 4 or not traits.is_gpu
    run = 4 if is_narrow else 16 if y.shape[1] > 8 and all(each.itemsize == 1 for each in sides) else 8
    rows = 1 if traits.is_gpu and positions * sets < 16 * ITEMS * traits.compute_units else 2
    args = _ARGS(
        x=volume_struct(x),
        y=volume_struct(y),
        residual=volume_struct(residual or y),
        sets=divisor(sets),
        output_size=list(map(divisor, y.shape[2:])),
        input_size=x.shape[2:],
        strides=[w.stride for w in windows],
        dilations=[w.dilation for w in windows],
        pads=[w.lower for w in windows],
        positions=positions,
        features=y.shape[1],
        written_features=y.written[1],
        zero_word=geometry.op.zero_point % 256 * 0x01010101,
    )
    defines = {
        "SRC": x.dtype.upper(),
        "INPUTS": x.shape[1],
        "COLUMNS": _COLUMNS,
        "RUN": run,
        "ROWS": rows,
        "IS_PACKED": all(has_packs(each, run, 1) and each.written[1] % run == 0 for each in sides),
        "IS_GPU": traits.is_gpu,
        "DP4A": int(traits.dot_product),
    }
    program, groups = Program.of("conv_stem.cl", defines | epilogue.defines), sets * groups_for(positions, rows * ITEMS)
    arguments = [
        Input(0),
        Tiling(geometry, Tile("dot", 4, _COLUMNS, run)).panels(),
        Output(0),
        *epilogue.arguments,
        args,
    ]
    return [Launch(program, "conv_stem", groups, arguments, ITEMS, reads_early=(1,))]


STEMS = also_for_nvidia(Variant("stem", _launches, lacks_dot_product, only_for="conv"))
