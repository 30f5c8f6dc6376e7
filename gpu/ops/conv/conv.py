"""Convolution's variants, fastest first, and the tile that each portable one takes."""

import math
from functools import partial

from gpu.ops.conv.conv_dot import DOT_PRODUCT
from gpu.ops.conv.conv_fma import FMA_TILES
from gpu.ops.conv.conv_general import general
from gpu.ops.conv.conv_im2col import TENSOR_IM2COL
from gpu.ops.conv.conv_mma import TENSOR_CORES
from gpu.ops.conv.conv_portable import EXACT_PRODUCTS, ITEMS, Tile, launches
from gpu.ops.conv.conv_stem import STEMS
from gpu.ops.conv.conv_strips import STRIPS, TENSOR_STRIPS
from gpu.runtime.launch import Launch, Launcher, Traits, Variant, groups_for, require
from opspec.op import Problem
from opspec.ops.conv import FEATURE_BLOCK, Conv
from opspec.ops.conv_geometry import Geometry


def _depthwise_rows(problem: Problem[Conv], traits: Traits, rows: int = 0) -> list[Launch]:
    geometry = _depthwise_geometry(problem)
    along_x = geometry.windows[2]
    is_usual = along_x.kernel in (3, 5, 7) and along_x.stride <= 2 and along_x.dilation == 1
    require(is_usual, "needs 3, 5 or 7 taps along x, side by side, and a stride of 1 or 2")
    require(not geometry.is_integer or math.prod(geometry.kernel) <= EXACT_PRODUCTS, "has too many taps")
    feature, step = geometry.x.axes[1], geometry.x.axes[-1].stride
    defines = {"TAPS": along_x.kernel, "STRIDE": along_x.stride}
    defines["X_STEP"] = step if traits.is_gpu and step == feature.block in (1, 16, 32) else 0
    return launches(problem, traits, Tile("sliding", 1, 4, 4, rows or _usual_rows(geometry), True), **defines)


def _usual_rows(geometry: Geometry) -> int:
    if geometry.x.axes[-1].stride == 1:  # in a plain tensor, longer rows would scatter the loads of neighbouring items
        return 2
    return 4 if geometry.arithmetic == "hopper" or geometry.windows[2].stride == 2 else 8


def _other_rows(problem: Problem[Conv], traits: Traits) -> dict[str, Launcher]:
    """On a CPU's driver, every further program only costs a build."""
    others = [rows for rows in (4, 2) if traits.is_gpu and rows != _usual_rows(Geometry(problem))]
    return {f"{rows} rows": partial(_depthwise_rows, rows=rows) for rows in others}


def _depthwise(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    _depthwise_geometry(problem)
    return launches(problem, traits, Tile("direct", 1, 8, 8, 2, True))


def _tiled(problem: Problem[Conv], traits: Traits, width: int = 0) -> list[Launch]:
    geometry = _geometry_for_tiles(problem)
    require(geometry.group_outputs > 16, "has at most 16 outputs per group")
    width = width or _wide_tile(geometry)
    return launches(problem, traits, Tile("tiled", FEATURE_BLOCK, width, width // 8))


def _other_width(problem: Problem[Conv], traits: Traits) -> dict[str, Launcher]:
    others = [width for width in (32, 64) if traits.is_gpu and width != _wide_tile(Geometry(problem))]
    return {f"{width} features": partial(_tiled, width=width) for width in others}


def _tiled_is_slow(problem: Problem[Conv], traits: Traits) -> str | None:
    geometry = Geometry(problem)
    tiles = geometry.groups * groups_for(geometry.group_outputs, _wide_tile(geometry))
    is_small = tiles * groups_for(problem.output.count // problem.features, ITEMS) < traits.compute_units
    return "too few tiles to fill the device" if is_small else None


def _narrow_tiled(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    require(_geometry_for_tiles(problem).group_outputs > 4, "has at most 4 outputs per group")
    return launches(problem, traits, Tile("tiled", FEATURE_BLOCK, 16, 4))


def _direct(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry = Geometry(problem)
    depth = 1 if geometry.group_inputs == 1 else 4 if geometry.group_inputs <= 4 else FEATURE_BLOCK
    is_narrow = geometry.group_outputs <= 4 or geometry.arithmetic == "hopper"
    require(is_narrow or depth < FEATURE_BLOCK, "has enough features for tiles")
    width = 4 if is_narrow else 16
    return launches(problem, traits, Tile("direct", depth, width, min(width, 8), 2))


def _depthwise_geometry(problem: Problem[Conv]) -> Geometry:
    geometry = Geometry(problem)
    require(geometry.groups > 1 and geometry.group_inputs == 1, "is not depthwise")
    require(geometry.group_outputs <= 4, "has many outputs for each input feature")
    return geometry


def _geometry_for_tiles(problem: Problem[Conv]) -> Geometry:
    geometry = Geometry(problem)
    require(geometry.arithmetic != "hopper", "the hopper rule needs no tiles")
    require(geometry.group_inputs > 4, "has at most 4 inputs per group")
    return geometry


def _wide_tile(geometry: Geometry) -> int:
    """64 features, unless 32 would leave a quarter fewer lanes to compute."""
    return 32 if 4 * groups_for(geometry.group_outputs, 32) <= 6 * groups_for(geometry.group_outputs, 64) else 64


VARIANTS = (
    TENSOR_STRIPS,
    STRIPS,
    Variant("depthwise_rows", _depthwise_rows, only_for="conv", tiles=_other_rows),
    Variant("depthwise", _depthwise),
    *STEMS,
    TENSOR_IM2COL,
    TENSOR_CORES,
    DOT_PRODUCT,
    FMA_TILES,
    Variant("tiled", _tiled, slow_when=_tiled_is_slow, tiles=_other_width),
    Variant("narrow_tiled", _narrow_tiled),
    Variant("direct", _direct),
    Variant("general", general),
)
