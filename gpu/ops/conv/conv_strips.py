"""The launch of conv_strips.cl: depthwise 2D layers with square filters, whose features lie side by side."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpu.arch import Feature
from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.include.epilogue import epilogue_of
from gpu.ops.conv.conv_portable import ITEMS, Tile, Tiling
from gpu.ops.conv.conv_volume import volume_struct
from gpu.runtime.launch import (
    Input,
    Launch,
    Launcher,
    Output,
    Program,
    Traits,
    Variant,
    groups_for,
    lacks_hopper_rule,
    power_of_two_above,
    require,
)
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry

_ARGS = Struct("conv_strips.cl", "StripArgs")


class Strip(NamedTuple):
    """The kernel's macros of the same names, and the items for each compute unit that strips are cut to give."""

    width: int
    rows: int
    depth: int
    fill: int


def _geometry(problem: Problem[Conv]) -> Geometry:
    geometry = Geometry(problem)
    x, y, windows = geometry.x, geometry.y, geometry.windows[1:]
    require(geometry.groups > 1 and geometry.group_inputs == 1, "is not depthwise")
    require(geometry.group_outputs == 1, "has several outputs for each input feature")
    require(x.rank == 4, "is not 2D")
    taps, stride = windows[0].kernel, windows[0].stride
    is_square = all((w.kernel, w.stride, w.dilation) == (taps, stride, 1) for w in windows)
    require(is_square and taps in (3, 5, 7) and stride <= 2, "needs 3x3, 5x5 or 7x7 taps, and a stride of 1 or 2")
    require(y.itemsize <= 4, "the output is 64-bit")
    require(y.written[0] == y.shape[0], "the output's batch has tail lanes")
    require(all(w.lower + w.size + w.upper < INDEX_LIMIT // 4 for w in windows), "a position needs more than 29 bits")
    if geometry.is_integer:
        centre = 128 if geometry.weights.dtype == "u8" else 0
        require((geometry.weight_zero_points == centre).all(), "the weights less their zero points may not fit in i8")
    return geometry


def _usual_strip(geometry: Geometry) -> Strip:
    window = geometry.windows[2]
    has_wide_weights = geometry.arithmetic != "hopper" and not geometry.is_integer and window.kernel > 3
    return Strip(2 if has_wide_weights else 4, 2, 2 if window.stride == 1 else 1, 1024)


def _on_any_units(problem: Problem[Conv], traits: Traits, strip: Strip | None = None) -> list[Launch]:
    geometry = _geometry(problem)
    require(geometry.arithmetic != "hopper", "the hopper rule needs tensor cores here")
    return _launches(problem, traits, strip or _usual_strip(geometry))


def _on_tensor_cores(problem: Problem[Conv], traits: Traits, strip: Strip | None = None) -> list[Launch]:
    geometry = _geometry(problem)
    require(geometry.arithmetic == "hopper", "only the hopper rule needs tensor cores here")
    return _launches(problem, traits, strip or _usual_strip(geometry))


def _other_lengths(launcher: Callable[..., list[Launch]], problem: Problem[Conv], _: Traits) -> dict[str, Launcher]:
    """They cost no build."""
    usual = _usual_strip(Geometry(problem))
    fills = {"long strips": usual.fill // 2, "short strips": usual.fill * 2, "whole columns": 0}
    return {name: partial(launcher, strip=usual._replace(fill=fill)) for name, fill in fills.items()}


def _launches(problem: Problem[Conv], traits: Traits, strip: Strip) -> list[Launch]:
    geometry, epilogue = Geometry(problem), epilogue_of(problem, has_table=True)
    x, y, residual, windows = geometry.x, geometry.y, geometry.residual, geometry.windows[1:]
    taps, stride, is_hopper = windows[0].kernel, windows[0].stride, geometry.arithmetic == "hopper"
    tiling = Tiling(geometry, Tile("strips", 1, strip.width, strip.width, is_depthwise=True))
    sides = [(x, x.shape[1]), (y, y.written[1]), *([(residual, x.shape[1])] if residual else [])]
    require(all(tiling.has_runs(*side) for side in sides), f"features do not lie in aligned packs of {strip.width}")

    feature, (_, lines, rows) = x.axes[1], geometry.output_size
    written_tiles, adjacent = y.written[1] // strip.width, min(feature.block, 64) if feature.block > 1 else 64
    near = 4 if is_hopper else min(groups_for(adjacent, strip.width), power_of_two_above(written_tiles))
    tile_groups, across = groups_for(written_tiles, near), groups_for(rows, strip.rows)
    wanted = max(1, groups_for(strip.fill * traits.compute_units, geometry.batch * across * written_tiles))
    # The steps of a strip come in whole rounds of `depth`, and the first few finish no line.
    lead = groups_for(taps, stride) - 1
    strip_lines = min(lines, groups_for(groups_for(lines, wanted) + lead, strip.depth) * strip.depth - lead)
    down = groups_for(lines, strip_lines)
    groups = tile_groups * groups_for(geometry.batch * down * across * near, ITEMS)
    require(groups * ITEMS < INDEX_LIMIT, "an index needs more than 31 bits")

    zero_point = geometry.op.zero_point
    args = _ARGS(
        x=volume_struct(x),
        y=volume_struct(y),
        residual=volume_struct(residual or y),
        tile_groups=divisor(tile_groups),
        strips_across=divisor(across),
        strips_down=divisor(down),
        input_size=geometry.input_size[1:],
        output_size=(lines, rows),
        pads=[w.lower for w in windows],
        batches=geometry.batch,
        tiles=tiling.tiles,
        written_tiles=written_tiles,
        near_shift=near.bit_length() - 1,
        strip_lines=groups_for(lines, down),
        zero_word=zero_point % 256 * 0x01010101,
    )
    step = x.axes[-1].stride
    defines = {
        "SRC": x.dtype.upper(),
        "IS_GPU": traits.is_gpu,
        "HOPPER": is_hopper,
        "TAPS": taps,
        "STRIDE": stride,
        "WIDTH": strip.width,
        "ROWS": strip.rows,
        "DEPTH": strip.depth,
        "DP4A": int(traits.dot_product) if geometry.is_integer else 0,
        "X_STEP": step if traits.is_gpu and step == feature.block in (16, 32) else 0,
    }
    arguments = [Input(0), tiling.panels(), Output(0), *epilogue.arguments, args]
    return [Launch(Program.of("conv_strips.cl", defines | epilogue.defines), "conv_strips", groups, arguments, ITEMS)]


TENSOR_STRIPS = Variant(
    "tensor_strips",
    _on_tensor_cores,
    needs=Feature.MMA,
    unsupported=lacks_hopper_rule,
    only_for="conv",
    tiles=partial(_other_lengths, _on_tensor_cores),
)
STRIPS = Variant("depthwise_strips", _on_any_units, only_for="conv", tiles=partial(_other_lengths, _on_any_units))
