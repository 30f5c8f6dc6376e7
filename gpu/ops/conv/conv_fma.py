"""Float convolution on fma units: the tables of conv_fma.cl, and the choice of its tile."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.include.epilogue import epilogue_of
from gpu.include.fma_tile import TILES, Count, FmaTile, fma_variant
from gpu.ops.conv.conv_portable import has_packs
from gpu.ops.conv.conv_volume import volume_struct
from gpu.runtime.launch import Constant, Input, Launch, Output, Packed, Program, Traits, groups_for, require
from gpu.runtime.structs import Struct
from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.conv import FEATURE_BLOCK, Conv
from opspec.ops.conv_geometry import Geometry, Phase, five_axes

_DEEPEST = max(tile.depth for tile in TILES)  # phases are filled up to a multiple, so all tiles share packed weights
_MOST_PHASES = 64
_MOST_TERMS = 1 << 20
_COORDINATE_LIMIT = 1 << 29
_NOWHERE = 1 << 31

_ARGS = Struct("conv_fma.cl", "FmaConvArgs")
_PHASE = Struct("conv_fma.cl", "Phase")


class _Terms(NamedTuple):
    """For each k. Where it only fills the list up, its input feature is -1."""

    inputs: Array
    taps: Array  # bits
    in_x: Array
    in_weights: Array


def _terms(geometry: Geometry, phase: Phase) -> _Terms:
    """A short last block is not filled with zeros: their products could change only the sign of a zero sum."""
    blocks = groups_for(geometry.group_inputs, FEATURE_BLOCK)
    block, *taps, lane = np.indices((blocks, *(sweep.taps for sweep in phase), FEATURE_BLOCK)).reshape(5, -1)
    inputs = block * FEATURE_BLOCK + lane
    columns = np.zeros((4, inputs.size), np.int64)
    columns[0], first_bit = inputs, 0
    spatial = five_axes(geometry.x)[2:], five_axes(geometry.weights)[2:]
    for tap, sweep, in_x, in_weights in zip(taps, phase, *spatial, strict=True):
        columns[1] |= 1 << first_bit + tap
        columns[2] += (sweep.origin + tap * sweep.dilation) * in_x.stride
        columns[3] += (sweep.first_tap + tap * sweep.tap_step) * in_weights.stride
        first_bit += sweep.taps
    real = columns[:, inputs < geometry.group_inputs]
    filling = -real.shape[1] % _DEEPEST if real.size else _DEEPEST
    return _Terms(*np.hstack([real, np.tile([[-1], [_NOWHERE], [0], [0]], filling)]))


def _packed_weights(geometry: Geometry, terms: _Terms) -> Packed:
    columns = 4 * groups_for(geometry.group_outputs, 4)
    count = terms.inputs.size * geometry.groups * columns
    require(count < INDEX_LIMIT // 2, "the weights need more than 30 bits of index")
    sources = np.stack([terms.inputs, terms.in_weights], 1).astype(np.int32)
    numbers = geometry.group_inputs, geometry.group_outputs, geometry.is_transposed, count
    arguments = [Input(1), Constant(sources), Output(0), volume_struct(geometry.weights)]
    arguments += [divisor(columns), divisor(geometry.groups), *map(np.uint32, numbers)]
    program = Program.of("conv_fma_weights.cl", {"WEIGHTS": geometry.weights.dtype.upper()})
    launch = Launch(program, "conv_fma_weights", groups_for(count), arguments)
    return Packed(1, ("conv_fma_weights", *numbers, sources.tobytes()), 4 * count, [launch])


def _term_table(geometry: Geometry, terms: _Terms, piece: int) -> Array:
    """The Terms of each group. The kernel reads one stage past the end."""
    features = np.arange(geometry.groups)[:, None] * geometry.group_inputs + np.maximum(terms.inputs[::piece], 0)
    offsets = geometry.x.axes[1].offset(features) + terms.in_x[::piece]
    table = np.stack(np.broadcast_arrays(offsets, terms.taps[::piece]), -1)
    return np.pad(table.ravel(), (0, 2 * _DEEPEST)).astype(np.uint32)


def _has_quads(layout: Layout, features: int, group_features: int, groups: int) -> bool:
    """Whether each four features of a group are an aligned pack."""
    if features % 4 or (groups > 1 and group_features % 4):
        return False
    return has_packs(layout, layout.axes[1].offset(np.arange(features)), np.ones(features, bool), 4)


def _phase_table(phases: Sequence[Phase], lists: Sequence[_Terms]) -> Array:
    structs, first_k = [], 0
    for phase, terms in zip(phases, lists, strict=True):
        fields = {name: [getattr(s, name) for s in phase] for name in ("first_output", "origin", "dilation", "taps")}
        structs.append(_PHASE(**fields, first_k=first_k, depth=np.count_nonzero(terms.inputs >= 0)))
        first_k += terms.inputs.size
    return np.frombuffer(b"".join(structs), np.uint8)


def _check(geometry: Geometry) -> None:
    x, y = geometry.x, geometry.y
    require(geometry.arithmetic == "fma", "its sum is not a chain of fma")
    require(geometry.group_inputs and geometry.group_outputs > 16, "has no inputs, or at most 16 outputs per group")
    require(y.itemsize <= 4, "the output is 64-bit")
    has_plain_tails = y.written[0] == y.shape[0] and (geometry.groups == 1 or y.written == y.shape)
    require(has_plain_tails, "the output has tail lanes in its batch, or after several groups")
    require(geometry.phase_count <= _MOST_PHASES, "has too many stride phases")
    require(sum(geometry.kernel) < 32, "has too many taps")
    inputs = geometry.groups * groups_for(geometry.group_inputs, FEATURE_BLOCK) * FEATURE_BLOCK
    require(inputs * math.prod(geometry.kernel) <= _MOST_TERMS, "its sums have too many terms")
    sizes = (each.size for each in (x, y, geometry.weights, geometry.residual or y))
    require(max(sizes) < INDEX_LIMIT - (1 << 16), "an index needs more than 31 bits")
    for w, outputs in zip(geometry.windows, geometry.output_size, strict=True):
        reach = w.lower + w.size + w.upper + w.reach + w.stride + outputs
        require(reach < _COORDINATE_LIMIT, "a position needs more than 29 bits")


def _launches(tile: FmaTile, problem: Problem[Conv], traits: Traits) -> list[Launch]:
    geometry, epilogue = Geometry(problem), epilogue_of(problem)
    _check(geometry)
    x, y, residual, groups = geometry.x, geometry.y, geometry.residual or geometry.y, geometry.groups
    phases = list(geometry.phases())
    lists = [_terms(geometry, phase) for phase in phases]
    terms = _Terms(*np.hstack(lists))
    piece = 4 if _has_quads(x, x.shape[1], geometry.group_inputs, groups) else 1
    outputs = ((y, y.written[1]), (residual, residual.written[1]))
    writes_packs = all(_has_quads(*each, geometry.group_outputs, groups) for each in outputs)
    grid = [sweep.outputs for sweep in phases[0]]
    positions, written_outputs = y.shape[0] * math.prod(grid), y.written[1] // groups
    group_tiles = groups_for(written_outputs, tile.width)
    args = _ARGS(
        x=volume_struct(x),
        y=volume_struct(y),
        residual=volume_struct(residual),
        grid=list(map(divisor, grid)),
        group_tiles=divisor(group_tiles),
        groups=divisor(groups),
        phases=divisor(len(phases)),
        input_size=geometry.input_size,
        output_size=geometry.output_size,
        stride=[sweep.stride for sweep in phases[0]],
        output_step=[sweep.output_step for sweep in phases[0]],
        positions=positions,
        group_outputs=geometry.group_outputs,
        written_outputs=written_outputs,
        terms=terms.inputs.size // piece,
        writes_packs=writes_packs,
        weight_pitch=groups * groups_for(geometry.group_outputs, 4),
    )
    defines = {
        "SRC": x.dtype.upper(),
        "IS_GPU": traits.is_gpu,
        "PIECE": piece,
    }
    defines["WRITES_PACKS"] = writes_packs and traits.is_gpu
    tables = Constant(_phase_table(phases, lists)), Constant(_term_table(geometry, terms, piece))
    arguments = [Input(0), _packed_weights(geometry, terms), *tables, Output(0), *epilogue.arguments, args]
    work_groups = group_tiles * groups * len(phases) * groups_for(positions, tile.height)
    program = Program.of("conv_fma.cl", defines | tile.defines | epilogue.defines)
    return [Launch(program, "conv_fma", work_groups, arguments, tile.items)]


def _size_of(problem: Problem[Conv]) -> tuple[Count, int]:
    geometry = Geometry(problem)
    _check(geometry)
    first = next(geometry.phases())
    positions = geometry.y.shape[0] * math.prod(sweep.outputs for sweep in first)

    def count(height: int, width: int) -> int:
        across = geometry.groups * groups_for(geometry.y.written[1] // geometry.groups, width)
        return across * geometry.phase_count * groups_for(positions, height)

    return count, geometry.group_inputs * math.prod(sweep.taps for sweep in first)


FMA_TILES = fma_variant(_launches, _size_of)
