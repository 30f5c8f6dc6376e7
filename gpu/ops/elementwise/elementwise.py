"""Writes an expression out as C, and describes the kernels that run it. Its literals stay run-time values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, UNUSED_AXIS, divisor, index_of, placement_struct, shape_struct
from gpu.include.post import post_code
from gpu.runtime.launch import (
    GROUP,
    Constant,
    Input,
    Launch,
    Output,
    Program,
    Traits,
    Variant,
    also_for_nvidia,
    bytes_ahead,
    groups_for,
    looping_groups,
    require,
)
from gpu.runtime.structs import Struct
from layouts import Layout
from layouts.formats import MAX_RANK
from layouts.layout import Axis
from opspec.expression import Step
from opspec.op import Problem
from opspec.ops.elementwise import Elementwise, expression_of, placement_of

_SYMBOLS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_MOST_SLOTS = 12  # keeps the arguments within the 1,024 bytes that every device takes

_FILL = 512  # items for each compute unit

_STRIDES = Struct("elementwise_aligned.cl", "Strides")
_ROUTE = Struct("elementwise_runs.cl", "Route")
_TABLE = Struct("elementwise.h", "Table")


class _Digit(NamedTuple):
    size: int
    strides: list[int]  # the feature index's, the output's, then each slot's


def general(problem: Problem[Elementwise], traits: Traits) -> list[Launch]:
    y, order = problem.output, problem.output.memory_order
    features = index_of(problem.feature_axis, range(y.rank))
    to, feature_at, *walks = (
        placement_struct([axes[axis] for axis in order], base)
        for base, axes in [(0, y.axes), (0, features), *(placement_of(step, problem) for step in _slots(problem))]
    )
    shapes = [shape_struct([shape[axis] for axis in order]) for shape in (y.shape, y.written)]
    count = math.prod(y.written)
    groups = looping_groups(count, traits)
    return _launches(problem, "general", {}, groups, [_constant(walks), to, feature_at, *shapes, np.int64(count)])


def runs(problem: Problem[Elementwise], traits: Traits) -> list[Launch]:
    y, slots = problem.output, _slots(problem)
    require(len(slots) <= _MOST_SLOTS, "has too many operands and positions")
    require(all(each.size < INDEX_LIMIT - GROUP for each in (y, *problem.inputs)), "an index needs more than 31 bits")
    walks = [(0, list(y.axes)), *(placement_of(step, problem) for step in slots)]
    blocked = {axis for _, axes in walks for axis in range(y.rank) if axes[axis].block > 1}
    require(blocked <= {problem.feature_axis}, "an axis other than the features has blocks")
    feature = problem.feature_axis if blocked or problem.post_varies else None  # otherwise it merges like any axis

    digits = _digits(y, [axes for _, axes in walks], feature)
    run = min(8, 16 // max(each.itemsize for each in (y, *problem.inputs)))
    sizes = [groups_for(digits[0].size, run), *(digit.size for digit in digits[1:])]
    require(math.prod(sizes) < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
    feature_strides, *strides = zip(*(digit.strides for digit in digits), strict=True)
    features = (1, 1) if feature is None else (y.shape[feature], y.written[feature])
    routes = [_route(*walk, feature, own) for walk, own in zip(walks, strides, strict=True)]
    job = Struct("elementwise_runs.cl", "RunsJob", SLOTS=len(slots))(
        digits=map(divisor, sizes),
        feature_strides=feature_strides,
        length=digits[0].size,
        features=features[0],
        written_features=features[1],
        items=math.prod(sizes),
        to=routes[0],
        sources=[*routes[1:], routes[0]],  # one is spare, since C has no empty arrays
    )
    return _launches(problem, "runs", {"RUN": run}, groups_for(math.prod(sizes)), [job])


def aligned(problem: Problem[Elementwise], traits: Traits) -> list[Launch]:
    y, slots = problem.output, _slots(problem)
    require(len(slots) <= _MOST_SLOTS, "has too many operands and positions")
    require(all(each.size < INDEX_LIMIT - GROUP for each in (y, *problem.inputs)), "an index needs more than 31 bits")
    features = index_of(problem.feature_axis if problem.post_varies else None, range(y.rank))
    walks = [(0, list(y.axes)), (0, features), *(placement_of(step, problem) for step in slots)]
    require(all(axis.block == 1 for _, axes in walks for axis in axes), "a format is blocked")
    digits = _digits(y, [axes for _, axes in walks], None)
    require(digits[3].size == 1, "has too many axes")
    has_room = traits.is_gpu and y.count <= 2 * _FILL * traits.compute_units  # then shorter items end sooner
    bases = [base + sum(axis.offset(0) for axis in axes) for base, axes in walks]
    _, *strides = zip(*(digit.strides for digit in digits[:3]), strict=True)
    moved = [0, *(number for number, step in enumerate(slots, 2) if step.function == "operand" and strides[number][0])]
    layouts = y, *(problem.inputs[slots[number - 2].detail] for number in moved[1:])
    longest = 1 if traits.is_gpu and y.count <= GROUP else 2 if has_room else 8
    run = min(longest, 16 // max(each.itemsize for each in layouts))
    are_neighbours = strides[0][0] == 1 and all(own[0] <= 1 for own in strides[2:])
    require(run == 1 or are_neighbours, "an operand's neighbours lie apart")
    starts = [start for number in moved for start in (bases[number], *strides[number][1:])]
    require(math.gcd(run, digits[0].size, *starts) == run, f"not every run of {run} is whole and aligned")

    to, feature, *sources = (_STRIDES(base=base, strides=own) for base, own in zip(bases, strides, strict=True))
    items = y.count // run
    job = Struct("elementwise_aligned.cl", "AlignedJob", SLOTS=len(slots))(
        runs=divisor(digits[0].size // run),
        lines=divisor(digits[1].size),
        items=items,
        ahead=[*(bytes_ahead(problem.inputs[step.detail]) if step.function == "operand" else 0 for step in slots), 0],
        to=to,
        feature=feature,
        sources=[*sources, to],  # one is spare, since C has no empty arrays
    )
    staying = sum(1 << slot for slot, own in enumerate(strides[2:]) if own[0] == 0)
    defines = {"RUN": run, "STAYING": staying}
    return _launches(problem, "aligned", defines, groups_for(items), [job])


def _route(base: int, axes: Sequence[Axis], feature: int | None, strides: Sequence[int]) -> bytes:
    along = UNUSED_AXIS if feature is None else axes[feature]
    return _ROUTE(
        base=base + sum(axis.offset(0) for number, axis in enumerate(axes) if number != feature),
        strides=strides,
        lower=along.lower,
        block_shift=along.block.bit_length() - 1,
        block_mask=along.block - 1,
        block_stride=along.stride,
        inner_stride=along.inner_stride,
    )


def _digits(y: Layout, walks: Sequence[Sequence[Axis]], feature: int | None) -> list[_Digit]:
    """The output's axes in memory order, fastest first, merged wherever every walk allows it."""
    block, unmoved = 1 if feature is None else y.axes[feature].block, [0] * len(walks)
    found = [_Digit(min(block, y.written[1]), [1, *unmoved])] if block > 1 else []
    for axis in reversed(y.order.outer):
        if axis == feature:
            found.append(_Digit(groups_for(y.written[axis], block), [block, *unmoved]))
        else:
            found.append(_Digit(y.shape[axis], [0, *(axes[axis].stride for axes in walks)]))
    digits: list[_Digit] = []
    for digit in found:
        if digits and digit.strides == [stride * digits[-1].size for stride in digits[-1].strides]:
            digits[-1] = digits[-1]._replace(size=digits[-1].size * digit.size)
        elif digit.size > 1:
            digits.append(digit)
    return digits + [_Digit(1, [0, *unmoved])] * (MAX_RANK - len(digits))


def _slots(problem: Problem[Elementwise]) -> list[Step]:
    return [step for step in expression_of(problem).steps if step.function in ("operand", "position")]


def _launches(
    problem: Problem[Elementwise], kernel: str, defines: dict[str, Any], groups: int, arguments: Sequence[Any]
) -> list[Launch]:
    steps, slots, post = expression_of(problem).steps, _slots(problem), post_code(problem)
    numbers, last = range(len(problem.inputs)), f"v{len(steps) - 1}"
    loads = [
        f"POSITION({slot})"
        if step.function == "position"
        else f"OPERAND({slot}, x{step.detail}, {problem.inputs[step.detail].dtype.upper()})"
        for slot, step in enumerate(slots)
    ]
    code = {
        "OPERANDS": "".join(f"Source x{number}, " for number in numbers),
        "OPERAND_NAMES": "".join(f"x{number}, " for number in numbers),
        "SLOTS": len(slots),
        "EACH_SLOT": " ".join(loads),
        "STEPS": " ".join(
            f"const {'float' if step.is_float else 'long'} v{number} = {_source(number, step, slots, problem)};"
            for number, step in enumerate(steps)
        ),
        "RESULT": f"post_finish(DST, {last}, post)" if problem.post else f"low_bits(DST, {last})",
        "DST": problem.output.dtype.upper(),
    }
    tables = _constant(
        [_TABLE(placement=placement_struct(x.axes), shape=shape_struct(x.shape)) for x in problem.inputs]
    )
    buffers = [*map(Input, numbers), Output(0), tables, _constant([_literal(step) for step in steps]), post.table]
    program = Program.of(f"elementwise_{kernel}.cl", code | post.defines | defines)
    return [Launch(program, f"elementwise_{kernel}", groups, [*buffers, *arguments])]


def _source(number: int, step: Step, slots: Sequence[Step], problem: Problem[Elementwise]) -> str:
    names, dtype = [f"v{argument}" for argument in step.arguments], str(step.detail).upper()
    match step.function:
        case "operand" | "position":
            return f"given[{slots.index(step)}]"
        case "element":
            dtype = problem.inputs[step.detail].dtype.upper()
            offset = " + ".join(f"subscript(tables + {step.detail}, {a}, {name})" for a, name in enumerate(names))
            return f"to_integer({dtype}, load_bits({dtype}, x{step.detail}, {offset or 0}))"
        case "literal":
            return f"as_float((uint)literals[{number}])" if step.is_float else f"literals[{number}]"
        case "decode":
            return f"to_float({dtype}, {names[0]})"
        case "encode":
            return f"to_integer({dtype}, from_float({dtype}, {names[0]}))"
        case "saturate":
            return f"clamp({names[0]}, least_of({dtype}), greatest_of({dtype}))"
        case "wrap":
            return f"to_integer({dtype}, low_bits({dtype}, {names[0]}))"
        case "where":
            return "{} ? {} : {}".format(*names)
        case comparison if comparison in _SYMBOLS:
            return f" {_SYMBOLS[comparison]} ".join(names)
    return f"{'float' if step.is_float else 'integer'}_{step.function}({', '.join(names)})"


def _literal(step: Step) -> bytes:
    if step.function == "literal" and step.is_float:
        with np.errstate(over="ignore"):
            return np.array([step.detail, 0], np.float32).tobytes()
    return np.int64(step.detail if step.function == "literal" else 0).tobytes()


def _constant(structs: Sequence[bytes]) -> Constant | None:
    return Constant(np.frombuffer(b"".join(structs), np.uint8)) if structs else None


VARIANTS = (*also_for_nvidia(Variant("aligned", aligned)), Variant("runs", runs), Variant("general", general))
