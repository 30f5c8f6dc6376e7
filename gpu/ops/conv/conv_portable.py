"""The launch and the tables of the convolution kernels that every GPU runs. conv_portable.h explains the terms."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.include.epilogue import epilogue_of
from gpu.ops.conv.conv_volume import volume_struct
from gpu.runtime.launch import (
    Constant,
    Input,
    Launch,
    Output,
    Packed,
    Program,
    Traits,
    groups_for,
    power_of_two_above,
    require,
)
from gpu.runtime.structs import Struct
from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.conv import Conv
from opspec.ops.conv_geometry import Geometry, five_axes

ITEMS = 128
EXACT_PRODUCTS = 256  # of two 9-bit integers, in an f32 sum

_MOST_PHASES = 4096
_COORDINATE_LIMIT = 1 << 29
_ROUNDER = 12582912  # as in numeric.h

_ARGS = Struct("conv_portable.h", "ConvArgs")
_PHASE = Struct("conv_portable.h", "Phase")
_TAP = Struct("conv_portable.h", "Tap")


class Tile(NamedTuple):
    """The kernel conv_<kernel>.cl, and its macros of the same names."""

    kernel: str
    depth: int
    width: int
    run: int
    rows: int = 1  # the positions that an item reads for
    is_depthwise: bool = False

    @property
    def inputs(self) -> int:
        return self.width if self.is_depthwise else self.depth


class _Access(NamedTuple):
    reads_pieces: bool
    writes_packs: bool
    residual_has_packs: bool
    has_tails: bool


def launches(problem: Problem[Conv], traits: Traits, tile: Tile, **defines: Any) -> list[Launch]:
    geometry, epilogue = Geometry(problem), epilogue_of(problem)
    require(problem.output.itemsize <= 4, "the output is 64-bit")
    require(geometry.group_inputs, "has no input features")
    require(geometry.phase_count <= _MOST_PHASES, "has too many stride phases")
    for w, outputs in zip(geometry.windows, geometry.output_size, strict=True):
        reach = w.lower + w.size + w.upper + w.reach + w.stride + outputs
        require(reach < _COORDINATE_LIMIT, "a position needs more than 29 bits")
    tiling = Tiling(geometry, tile)
    panels, (offsets, reads_pieces) = tiling.panels(), tiling.feature_offsets()
    y, residual = geometry.y, geometry.residual
    access = _Access(
        reads_pieces,
        tiling.has_runs(y, y.written[1]),
        residual is not None and tiling.has_runs(residual, y.shape[1]),
        y.written != y.shape,
    )
    if traits.is_gpu:
        defines |= {
            "READS_PIECES": reads_pieces,
            "IS_REGULAR": reads_pieces and access.writes_packs and not access.has_tails,
        }
    defines |= {
        "SRC": geometry.x.dtype.upper(),
        "IS_GPU": traits.is_gpu,
        "DEPTH": tile.depth,
        "INPUTS": tile.inputs,
        "WIDTH": tile.width,
        "RUN": tile.run,
    }
    if tile.kernel in ("direct", "sliding"):
        defines |= {"ROWS": tile.rows, "DEPTHWISE": tile.is_depthwise, "HOPPER": geometry.arithmetic == "hopper"}
    if tile.kernel == "direct":
        products = tiling.blocks * tile.depth * math.prod(geometry.kernel)
        defines["LONG_SUMS"] = geometry.is_integer and products > EXACT_PRODUCTS
    args, groups = tiling.args(access)
    arguments = [Input(0), panels, Constant(offsets), *_phase_tables(geometry), Output(0), *epilogue.arguments, args]
    program = Program.of(f"conv_{tile.kernel}.cl", defines | epilogue.defines)
    return [Launch(program, f"conv_{tile.kernel}", groups, arguments, ITEMS)]


class Tiling:
    """A set is a group; in a depthwise layer, all the features."""

    def __init__(self, geometry: Geometry, tile: Tile) -> None:
        self.geometry, self.tile = geometry, tile
        self.set_outputs = geometry.y.shape[1] if tile.is_depthwise else geometry.group_outputs
        self.set_tiles = groups_for(self.set_outputs, tile.width)
        self.tiles = geometry.y.shape[1] // self.set_outputs * self.set_tiles
        self.blocks = groups_for(geometry.group_inputs, tile.depth)

    def panels(self) -> Packed:
        geometry, tile = self.geometry, self.tile
        name, rows, extra = "conv_panels", tile.depth, []
        if tile.kernel == "dot":
            signed_zero_point = geometry.op.zero_point - (128 if geometry.x.dtype == "u8" else 0)
            name, rows, extra = "conv_dot_panels", tile.depth // 4 + 1, [np.int32(signed_zero_point)]
        digits = (tile.width, rows, *geometry.kernel[::-1], self.blocks)
        count = self.tiles * math.prod(digits)
        require(count < INDEX_LIMIT // 2, "the weights need more than 30 bits of index")
        numbers = (self.set_outputs, geometry.group_inputs, geometry.group_outputs, geometry.is_transposed, count)
        zeros = geometry.weight_zero_points
        arguments = [Input(1), Constant(zeros), Output(0), volume_struct(geometry.weights)]
        arguments += [*map(divisor, (*digits, self.set_tiles)), *map(np.uint32, numbers), *extra]
        program = Program.of(f"{name}.cl", {"WEIGHTS": geometry.weights.dtype.upper()})
        key = (name, *digits, *numbers, *extra, zeros.tobytes())
        return Packed(1, key, 4 * count, [Launch(program, name, groups_for(count), arguments)])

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
        return offsets, has_packs(x, offsets, exists, min(self.tile.inputs, 16 // x.itemsize))

    def has_runs(self, layout: Layout, features: int) -> bool:
        """Whether each run of the first `features` is an aligned pack of this layout."""
        run, is_one_set = self.tile.run, self.set_outputs == layout.shape[1]
        if features % run or not (is_one_set or self.set_outputs % run == 0):
            return False
        return has_packs(layout, layout.axes[1].offset(np.arange(features)), np.ones(features, bool), run)

    def args(self, access: _Access) -> tuple[bytes, int]:
        """The ConvArgs, and the number of work-groups."""
        geometry, x, y = self.geometry, self.geometry.x, self.geometry.y
        first_phase = next(geometry.phases())
        spans = (1, 1, self.tile.rows if self.tile.kernel == "sliding" else 1)  # the outputs of one place in the grid
        grid = [groups_for(sweep.outputs, span) for sweep, span in zip(first_phase, spans, strict=True)]
        positions, near = y.written[0] * math.prod(grid), 1
        if self.tile.is_depthwise and access.reads_pieces:
            adjacent = x.axes[1].block if x.axes[1].block > 1 else 64
            near = min(groups_for(min(adjacent, 64), self.tile.width), power_of_two_above(self.tiles))
        tile_groups = groups_for(self.tiles, near)
        groups = tile_groups * geometry.phase_count * groups_for(positions, self.tile.rows // spans[2] * ITEMS // near)
        require(max(positions, groups * ITEMS // 2) < INDEX_LIMIT - (1 << 16), "an index needs more than 31 bits")
        zero_point = geometry.op.zero_point
        args = _ARGS(
            x=volume_struct(x),
            y=volume_struct(y),
            residual=volume_struct(geometry.residual or y),
            grid=list(map(divisor, grid)),
            tile_groups=divisor(tile_groups),
            phases=divisor(geometry.phase_count),
            set_tiles=divisor(self.set_tiles),
            input_size=geometry.input_size,
            output_size=geometry.output_size,
            stride=[sweep.stride * span for sweep, span in zip(first_phase, spans, strict=True)],
            output_step=[sweep.output_step * span for sweep, span in zip(first_phase, spans, strict=True)],
            batches=geometry.batch,
            positions=positions,
            features=y.shape[1],
            written_features=y.written[1],
            set_outputs=self.set_outputs,
            tiles=self.tiles,
            group_inputs=geometry.group_inputs,
            blocks=self.blocks,
            kernel_taps=math.prod(geometry.kernel),
            zero_word=zero_point % 256 * 0x01010101,
            zero_float=_ROUNDER + zero_point + (128 if x.dtype == "i8" else 0),
            near_shift=near.bit_length() - 1,
            **access._asdict(),
        )
        return args, groups


def has_packs(layout: Layout, offsets: Array, exists: Array, length: int) -> bool:
    """Whether each `length` of these features, as far as they exist, lie side by side and aligned at every position."""
    packs = offsets.reshape(-1, length)
    is_whole = (packs - packs[:, :1] == np.arange(length)) | ~exists.reshape(-1, length)
    others = [(layout.axes[axis], layout.written[axis]) for axis in range(layout.rank) if axis != 1]
    steps = [step for axis, size in others if size > 1 for step in (axis.stride, axis.inner_stride)]
    starts = packs[:, 0] + sum(axis.offset(0) for axis, _ in others)
    return bool(is_whole.all()) and math.gcd(length, *steps, *starts.tolist()) == length


def _phase_tables(geometry: Geometry) -> tuple[Constant, Constant]:
    """The Phase structs, and the Tap structs that they point into."""
    strides = [axis.stride for axis in five_axes(geometry.x)[2:]]
    phases, taps = [], list[bytes]()
    for phase in geometry.phases():
        firsts, count = [sweep.first_output for sweep in phase], math.prod(sweep.taps for sweep in phase)
        phases.append(_PHASE(first_output=firsts, first_tap=len(taps), taps=count))
        sides = ([(s.origin + u * s.dilation, s.first_tap + u * s.tap_step) for u in range(s.taps)] for s in phase)
        for along_axes in itertools.product(*sides):
            shifts, (z, y, x) = zip(*along_axes, strict=True)
            offset = sum(shift * stride for shift, stride in zip(shifts, strides, strict=True))
            require(abs(offset) < 1 << 62, "an offset needs more than 62 bits")
            taps.append(_TAP(offset=offset, shift=shifts, number=(z * geometry.kernel[1] + y) * geometry.kernel[2] + x))
    tables = b"".join(phases), b"".join(taps) or bytes(_TAP.dtype.itemsize)  # a buffer is never empty
    return Constant(np.frombuffer(tables[0], np.uint8)), Constant(np.frombuffer(tables[1], np.uint8))
