"""The convolution kernels that every vendor's GPU runs. conv_portable.h explains the terms."""

import itertools
import math
import os
import struct
from typing import Any, NamedTuple

import numpy as np

from gpu.addressing import INDEX_LIMIT, divisor
from gpu.launch import Constant, Input, Launch, Output, Packed, Program, Traits, groups_for, power_of_two_above, require
from gpu.ops.conv_epilogue import epilogue_of
from gpu.ops.conv_volume import volume_struct
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.conv import FEATURE_BLOCK, Conv
from opspec.ops.conv_geometry import Geometry, five_axes

_ITEMS = 128
_MOST_PHASES = 4096
_COORDINATE_LIMIT = 1 << 29
_EXACT_PRODUCTS = 256  # of two 9-bit integers, in an f32 sum
_ROUNDER = 12582912


class Tile(NamedTuple):
    kernel: str
    depth: int
    width: int
    run: int
    rows: int = 1  # the positions that an item reads for
    is_depthwise: bool = False

    @property
    def inputs(self) -> int:
        return self.width if self.is_depthwise else self.depth


def depthwise_rows(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry = _depthwise_geometry(problem)
    along_x = geometry.windows[2]
    require(not geometry.is_transposed, "is a deconvolution")
    is_usual = along_x.kernel in (3, 5, 7) and along_x.stride <= 2 and along_x.dilation == 1
    require(is_usual, "needs 3, 5 or 7 taps along x, side by side, and a stride of 1 or 2")
    require(not geometry.is_integer or math.prod(geometry.kernel) <= _EXACT_PRODUCTS, "has too many taps")
    rows = 4 if geometry.arithmetic == "hopper" or along_x.stride == 2 else int(os.environ.get("ROWS", 8))
    return _launches(problem, traits, Tile("sliding", 1, 4, 4, rows, True), TAPS=along_x.kernel, STRIDE=along_x.stride)


def depthwise(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    _depthwise_geometry(problem)
    return _launches(problem, traits, Tile("direct", 1, 8, 8, 2, True))


def tiled(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry = _geometry_for_tiles(problem)
    require(geometry.group_outputs > 16, "has at most 16 outputs per group")
    width = _wide_tile(geometry)
    return _launches(problem, traits, Tile("tiled", FEATURE_BLOCK, width, width // 8))


def tiled_is_slow(problem: Problem[Conv], traits: Traits) -> str | None:
    geometry = Geometry(problem)
    tiles = geometry.groups * groups_for(geometry.group_outputs, _wide_tile(geometry))
    is_small = tiles * groups_for(problem.output.count // problem.features, _ITEMS) < traits.compute_units
    return "too few tiles to fill the device" if is_small else None


def narrow_tiled(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    require(_geometry_for_tiles(problem).group_outputs > 4, "has at most 4 outputs per group")
    return _launches(problem, traits, Tile("tiled", FEATURE_BLOCK, 16, 4))


def direct(problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry = Geometry(problem)
    depth = 1 if geometry.group_inputs == 1 else 4 if geometry.group_inputs <= 4 else FEATURE_BLOCK
    is_narrow = geometry.group_outputs <= 4 or geometry.arithmetic == "hopper"
    require(is_narrow or depth < FEATURE_BLOCK, "has enough features for tiles")
    width = 4 if is_narrow else 16
    return _launches(problem, traits, Tile("direct", depth, width, min(width, 8), 2))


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


def _launches(problem: Problem[Conv], traits: Traits, tile: Tile, **defines: Any) -> list[Launch]:
    geometry, epilogue = Geometry(problem), epilogue_of(problem)
    require(problem.output.itemsize <= 4, "the output is 64-bit")
    require(geometry.group_inputs, "has no input features")
    require(geometry.phase_count <= _MOST_PHASES, "has too many stride phases")
    for w, outputs in zip(geometry.windows, geometry.output_size, strict=True):
        reach = w.lower + w.size + w.upper + w.reach + w.stride + outputs
        require(reach < _COORDINATE_LIMIT, "a position needs more than 29 bits")
    tiling = _Tiling(geometry, tile)
    panels, (offsets, reads_pieces) = tiling.panels(), tiling.feature_offsets()
    defines |= {
        "READS_PIECES": reads_pieces,
        "SRC": geometry.x.dtype.upper(),
        "IS_GPU": traits.is_gpu,
        "DEPTH": tile.depth,
        "INPUTS": tile.inputs,
        "WIDTH": tile.width,
        "RUN": tile.run,
    }
    if tile.kernel != "tiled":
        defines |= {"ROWS": tile.rows, "DEPTHWISE": tile.is_depthwise, "HOPPER": geometry.arithmetic == "hopper"}
    if tile.kernel == "direct":
        products = tiling.blocks * tile.depth * math.prod(geometry.kernel)
        defines["LONG_SUMS"] = geometry.is_integer and products > _EXACT_PRODUCTS
    job, groups = tiling.job(reads_pieces)
    arguments = [Input(0), panels, Constant(offsets), *_phase_tables(geometry), Output(0), *epilogue.arguments, job]
    program = Program.of(f"conv_{tile.kernel}.cl", defines | epilogue.defines)
    return [Launch(program, f"conv_{tile.kernel}", groups, arguments, _ITEMS)]


class _Tiling:
    """A set is a group; in a depthwise layer, all the features."""

    def __init__(self, geometry: Geometry, tile: Tile) -> None:
        self.geometry, self.tile = geometry, tile
        self.set_outputs = geometry.y.shape[1] if tile.is_depthwise else geometry.group_outputs
        self.set_tiles = groups_for(self.set_outputs, tile.width)
        self.tiles = geometry.y.shape[1] // self.set_outputs * self.set_tiles
        self.blocks = groups_for(geometry.group_inputs, tile.depth)

    def panels(self) -> Packed:
        geometry, tile = self.geometry, self.tile
        digits = (tile.width, tile.depth, *geometry.kernel[::-1], self.blocks)
        count = self.tiles * math.prod(digits)
        require(count < INDEX_LIMIT // 2, "the weights need more than 30 bits of index")
        numbers = (self.set_outputs, geometry.group_inputs, geometry.group_outputs, geometry.is_transposed, count)
        zeros = geometry.weight_zero_points
        arguments = [Input(1), Constant(zeros), Output(0), volume_struct(geometry.weights)]
        arguments += [*map(divisor, (*digits, self.set_tiles)), *map(np.uint32, numbers)]
        program = Program.of("conv_panels.cl", {"WEIGHTS": geometry.weights.dtype.upper()})
        key = ("conv_panels", *digits, *numbers, zeros.tobytes())
        return Packed(1, key, 4 * count, [Launch(program, "conv_panels", groups_for(count), arguments)])

    def feature_offsets(self) -> tuple[Array, bool]:
        """The table for `load_inputs`, and whether it may read whole aligned pieces."""
        geometry, x = self.geometry, self.geometry.x
        if self.tile.is_depthwise:
            within = np.arange(self.tiles * self.tile.width)
            features, exists = within // geometry.group_outputs, within < self.set_outputs
        else:
            within = np.tile(np.arange(self.blocks * self.tile.depth), geometry.groups)
            firsts = np.arange(geometry.groups).repeat(self.blocks * self.tile.depth) * geometry.group_inputs
            features, exists = firsts + within, within < geometry.group_inputs
        offsets = x.axes[1].offset(np.where(exists, features, 0)).astype(np.int64)
        piece = min(self.tile.inputs, 16 // x.itemsize)
        pieces = offsets.reshape(-1, piece)
        is_whole = (pieces - pieces[:, :1] == np.arange(piece)) | ~exists.reshape(-1, piece)
        others = [(axis, size) for axis, size in zip(x.axes, x.shape, strict=True)]
        del others[1]
        steps = [step for axis, size in others if size > 1 for step in (axis.stride, axis.inner_stride)]
        starts = pieces[:, 0] + sum(axis.offset(0) for axis, _ in others)
        return offsets, bool(is_whole.all() and math.gcd(piece, *steps, *starts.tolist()) == piece)

    def job(self, reads_pieces: bool) -> tuple[bytes, int]:
        """The Job, and the number of work-groups."""
        geometry, x, y = self.geometry, self.geometry.x, self.geometry.y
        first_phase = next(geometry.phases())
        spans = (1, 1, self.tile.rows if self.tile.kernel == "sliding" else 1)  # the outputs of one place in the grid
        grid = [groups_for(sweep.outputs, span) for sweep, span in zip(first_phase, spans, strict=True)]
        positions, near = y.written[0] * math.prod(grid), 1
        if self.tile.is_depthwise and reads_pieces:
            adjacent = x.axes[1].block if x.axes[1].block > 1 else 64
            near = min(groups_for(min(adjacent, 64), self.tile.width), power_of_two_above(self.tiles))
        tile_groups = groups_for(self.tiles, near)
        groups = tile_groups * geometry.phase_count * groups_for(positions, self.tile.rows // spans[2] * _ITEMS // near)
        require(max(positions, groups * _ITEMS // 2) < INDEX_LIMIT - (1 << 16), "an index needs more than 31 bits")
        zero_point = geometry.op.zero_point
        numbers: list[Any] = [
            *geometry.input_size,
            *geometry.output_size,
            *(sweep.stride * span for sweep, span in zip(first_phase, spans, strict=True)),
            *(sweep.output_step * span for sweep, span in zip(first_phase, spans, strict=True)),
            *(geometry.batch, positions, y.shape[1], y.written[1]),
            *(self.set_outputs, self.tiles, geometry.group_inputs, self.blocks, math.prod(geometry.kernel)),
            *(zero_point % 256 * 0x01010101, _ROUNDER + zero_point + (128 if x.dtype == "i8" else 0)),
            near.bit_length() - 1,
        ]
        volumes = map(volume_struct, (x, y, geometry.residual or y))
        divisors = map(divisor, (*grid, tile_groups, geometry.phase_count, self.set_tiles))
        return b"".join([*volumes, *divisors, struct.pack("<22IfI", *numbers)]), groups


def _phase_tables(geometry: Geometry) -> tuple[Constant, Constant]:
    """The Phase structs, and the Tap structs that they point into."""
    strides = [axis.stride for axis in five_axes(geometry.x)[2:]]
    phases, taps = [], list[bytes]()
    for phase in geometry.phases():
        phases.append((*(sweep.first_output for sweep in phase), len(taps), math.prod(sweep.taps for sweep in phase)))
        sides = ([(s.origin + u * s.dilation, s.first_tap + u * s.tap_step) for u in range(s.taps)] for s in phase)
        for along_axes in itertools.product(*sides):
            shifts, (z, y, x) = zip(*along_axes, strict=True)
            offset = sum(shift * stride for shift, stride in zip(shifts, strides, strict=True))
            require(abs(offset) < 1 << 62, "an offset needs more than 62 bits")
            taps.append(struct.pack("<q3iI", offset, *shifts, (z * geometry.kernel[1] + y) * geometry.kernel[2] + x))
    return Constant(np.array(phases, np.int32)), Constant(np.frombuffer(b"".join(taps) or bytes(24), np.uint8))
