"""INT8 convolution on the dot product of bytes, for GPUs whose tensor cores we cannot use."""

from gpu.ops.conv.conv_portable import ITEMS, Tile, launches
from gpu.runtime.launch import Launch, Traits, Variant, groups_for, lacks_dot_product, require
from layouts.dtypes import integer_range
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry


def _launches(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry = Geometry(problem)
    require(geometry.is_integer, "the input is not 8-bit")
    require(min(geometry.group_inputs, geometry.group_outputs) > 4, "has at most 4 inputs or outputs per group")
    middle = integer_range(geometry.weights.dtype)[0] + 128
    require((geometry.weight_zero_points == middle).all(), "a weight less its zero point may need nine bits")
    tile = _tile(geometry, problem.output.count // problem.features, traits)
    return launches(problem, traits, tile, FETCHES=tile.rows, DP4A=traits.dot_product)


def _tile(geometry: Geometry, positions: int, traits: Traits) -> Tile:
    """The largest that fills the device."""
    depth, width = _half_or_whole(geometry.group_inputs, 32), _half_or_whole(geometry.group_outputs, 64)
    for rows in range(64 // width, 0, -1) if geometry.group_outputs > 16 else ():
        tiles = geometry.groups * groups_for(geometry.group_outputs, width) * groups_for(positions, rows * ITEMS)
        if tiles >= traits.compute_units:
            return Tile("dot", depth, width, 8, rows)
    return Tile("dot", depth, 16, 4)


def _half_or_whole(features: int, size: int) -> int:
    """`size` features at a time, unless half of that would leave a quarter fewer lanes to compute."""
    return size // 2 if 2 * groups_for(features, size // 2) <= 3 * groups_for(features, size) else size


DOT_PRODUCT = Variant("dot_product", _launches, slow_when=lacks_dot_product)
