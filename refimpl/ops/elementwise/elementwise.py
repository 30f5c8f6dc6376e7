"""Elementwise expressions. The rule is in `opspec.ops.elementwise`.

The steps are data, and each runs over a whole tile, so that no expression costs a compile of its own.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from layouts import Layout, Tensor
from layouts.dtypes import Array
from layouts.formats import MAX_RANK
from opspec.expression import Step
from opspec.op import Problem
from opspec.ops.elementwise import Elementwise, expression_of, placement_of
from opspec.scalar_functions import SCALAR_FUNCTIONS
from refimpl.access.elements import mover
from refimpl.access.memory import Runs, reader_at, runs_between, writer_at
from refimpl.access.staging import staged
from refimpl.access.tiling import tilings
from refimpl.arithmetic import scalar_functions
from refimpl.arithmetic.intrinsics import address_of, call_at, pointer
from refimpl.arithmetic.scalar_loops import loop_address
from refimpl.ops.elementwise.functions import SMALL, loop_of, small_loop_of
from refimpl.runtime.cpu import Compute, Repeat, in_turn
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

_TILE = 1024
_GAP = 8  # between the steps' rows, which would otherwise share cache sets

# FLOATS and BITS move a tile between a row and an operand or the output, with and without conversion.
SKIPPED, LITERAL, POSITION, FLOATS, BITS, ELEMENT, LOOP, IN_PLACE = range(8)


class _Instruction(NamedTuple):
    kind: int
    function: int = 0  # an address
    number: int = 0  # of a tensor; or a literal's bits; or the address of a loop for small numbers
    walk: int = -1  # which origins and offsets it follows
    arguments: tuple[int, ...] = ()


class _Walks(NamedTuple):
    """Tiles of one shape. The first axis counts the walks."""

    origins: Array
    offsets: Array
    runs: Array  # [walk, 2, run]: the starts and slots of `Runs`
    run_shapes: Array  # [walk, 4]: how many runs, and their length, step and slot step


def build(problem: Problem[Elementwise]) -> Compute:
    steps = expression_of(problem).steps
    if not problem.post:
        return _evaluator(problem, steps)
    stored = (*steps, Step("encode", (len(steps) - 1,), False, "f32"))
    return staged(problem, "f32", lambda dense: _evaluator(dense, stored))


def _evaluator(problem: Problem[Elementwise], steps: Sequence[Step]) -> Compute:
    y, walked = problem.output, [step for step in steps if step.function in ("operand", "position")]
    places = [(0, y.axes), *(placement_of(step, problem) for step in walked)]
    bases, code = np.array([[base] for base, _ in places]), _encoded(problem, steps, walked)
    tiles = [_walks(bases + origins, offsets) for origins, offsets in tilings(y.shape, [a for _, a in places], _TILE)]
    axes = np.zeros((len(problem.inputs), MAX_RANK, 5), np.int64)  # size, lower, block, stride, inner stride
    for rows, x in zip(axes, problem.inputs, strict=True):
        for row, size, axis in zip(rows, x.shape, x.axes, strict=False):
            row[:] = size, *axis

    def part(addresses: Array, walks: _Walks, start: int, stop: int) -> None:
        rows = np.empty((len(code), walks.offsets.shape[1] + _GAP), np.int64)
        _evaluate(start, stop, code, addresses, axes, walks, rows)

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Repeat:
        addresses = np.array([tensor.buffer.ctypes.data for tensor in (*inputs, *outputs)], np.int64)
        sized = [(partial(part, addresses, walks), walks.origins.shape[1], walks.offsets.shape[1]) for walks in tiles]
        launches = [partial(in_parallel, task, count, slots * len(steps)) for task, count, slots in sized]
        (repeat := in_turn(launches))()
        return repeat

    return compute


def _walks(origins: Array, offsets: Sequence[Array]) -> _Walks:
    found = [runs_between(each, np.arange(len(each))) for each in offsets]
    shapes = np.array([(len(runs.starts), *runs[2:]) for runs in found], np.int64)
    table = np.zeros((len(found), 2, shapes[:, 0].max()), np.int64)
    for row, runs in zip(table, found, strict=True):
        row[:, : len(runs.starts)] = runs[:2]
    return _Walks(origins, np.array(offsets), table, shapes)


def _encoded(problem: Problem[Elementwise], steps: Sequence[Step], walked: Sequence[Step]) -> Array:
    """A row for each step, and one that writes the output. Unused arguments are -1."""
    last, y = len(steps) - 1, len(problem.inputs)
    if steps[last].function == "encode":
        code = [_Instruction(FLOATS, writer_at(0, problem.output.dtype).function, y, 0, steps[last].arguments)]
    else:
        code = [_Instruction(BITS, mover(problem.output.dtype, writes=True), y, 0, (last,))]
    needed = set(code[0].arguments)
    for number in range(last, -1, -1):
        is_needed = number in needed
        code.append(_instruction(steps[number], steps, problem.inputs, walked) if is_needed else _Instruction(SKIPPED))
        needed.update(code[-1].arguments)
    rows = [(*each[:4], *each.arguments, *[-1] * (MAX_RANK - len(each.arguments))) for each in reversed(code)]
    return np.array(rows, np.int64)


def _instruction(step: Step, steps: Sequence[Step], inputs: Sequence[Layout], walked: Sequence[Step]) -> _Instruction:
    match step.function:
        case "literal" if step.is_float:
            with np.errstate(over="ignore"):
                return _Instruction(LITERAL, number=int(np.full(2, step.detail, np.float32).view(np.int64)[0]))
        case "literal":
            return _Instruction(LITERAL, number=step.detail)
        case "position":
            return _Instruction(POSITION, walk=1 + walked.index(step))
        case "operand":
            return _Instruction(BITS, mover(inputs[step.detail].dtype), step.detail, 1 + walked.index(step))
        case "decode" if (source := steps[step.arguments[0]]).function == "operand":
            function = reader_at(0, inputs[source.detail].dtype).function
            return _Instruction(FLOATS, function, source.detail, 1 + walked.index(source))
        case "element":
            return _Instruction(ELEMENT, mover(inputs[step.detail].dtype), step.detail, arguments=step.arguments)
        case name if name in SCALAR_FUNCTIONS:  # the loop that post-ops use
            function = loop_address(getattr(scalar_functions, name), "f" * (1 + len(step.arguments)), in_place=True)
            return _Instruction(IN_PLACE, function, arguments=step.arguments)
    return _Instruction(LOOP, loop_of(step, steps), small_loop_of(step), arguments=step.arguments)


@jit
def _evaluate(start: int, stop: int, code: Array, addresses: Array, axes: Array, walks: _Walks, rows: Array) -> None:
    """Row s holds step s for one tile, as i64 or as f32. Its last word names the tile that it was computed for."""
    slots, first_row, pitch = walks.offsets.shape[1], address_of(rows), rows.strides[0]
    for tile in range(start, stop):
        for step in range(len(code)):
            kind, function, number, walk = code[step, 0], code[step, 1], code[step, 2], code[step, 3]
            is_output = step == len(code) - 1
            if not (is_output or tile == start or _is_stale(code[step], walks.origins, rows, tile)):
                continue
            rows[step, -1] = tile
            row = code[step, 4] if is_output else step
            own, a, b = first_row + row * pitch, first_row + code[step, 4] * pitch, first_row + code[step, 5] * pitch
            results, origin = pointer(own, np.int64), walks.origins[walk, tile]
            offsets = address_of(walks.offsets[walk])
            if kind == LITERAL:
                for i in range(slots):
                    results[i] = number
            elif kind == POSITION:
                for i in range(slots):
                    results[i] = origin + pointer(offsets, np.int64)[i]
            elif kind == FLOATS:
                shape = walks.run_shapes[walk]
                runs = Runs(walks.runs[walk, 0, : shape[0]], walks.runs[walk, 1], shape[1], shape[2], shape[3])
                call_at(function, (addresses[number], origin, runs, own))
            elif kind == BITS:
                call_at(function, (addresses[number], origin, offsets, own, slots))
            elif kind == ELEMENT:
                _find_elements(axes[number], code[step, 4:], rows, own, slots)
                call_at(function, (addresses[number], 0, own, own, slots))
            elif kind == IN_PLACE:
                for i in range((slots + 1) // 2):
                    results[i] = pointer(a, np.int64)[i]
                call_at(function, (slots, (own, b, b, b, b, b)))
            elif kind == LOOP:
                function = number if number and _are_small(a, b, slots) else function
                call_at(function, (slots, (own, a, b, first_row + code[step, 6] * pitch, b, b)))


@jit
def _is_stale(instruction: Array, origins: Array, rows: Array, tile: int) -> bool:
    """Whether a step's values differ from those in the tile before. Literals and broadcast operands often do not."""
    walk = instruction[3]
    is_stale = walk >= 0 and origins[walk, tile] != origins[walk, tile - 1]
    for i in range(4, len(instruction)):
        is_stale |= instruction[i] >= 0 and rows[instruction[i], -1] == tile
    return bool(is_stale)


@jit
def _are_small(a: int, b: int, count: int) -> bool:
    bits = 0
    for i in range(count):
        bits |= pointer(a, np.int64)[i] | pointer(b, np.int64)[i]
    return 0 <= bits < SMALL


@jit
def _find_elements(axes: Array, index_steps: Array, rows: Array, target: int, count: int) -> None:
    offsets = pointer(target, np.int64)
    for i in range(count):
        offsets[i] = 0
    for a in range(len(axes)):
        size, lower, block, stride, inner_stride = axes[a, 0], axes[a, 1], axes[a, 2], axes[a, 3], axes[a, 4]
        indices = pointer(address_of(rows[index_steps[a]]), np.int64)
        if block == 1:  # this one vectorises
            for i in range(count):
                offsets[i] += (lower + _clamped(indices[i], size)) * stride
        elif block > 1:  # it is 0 past the operand's rank
            for i in range(count):
                padded = lower + _clamped(indices[i], size)
                offsets[i] += padded // block * stride + padded % block * inner_stride


@jit
def _clamped(index: int, size: int) -> int:
    return min(max(index + size if index < 0 else index, 0), size - 1)
