"""Recognizes elementwise steps by their parsed expressions, however those are spelled."""

from typing import NamedTuple

import numpy as np

from layouts.dtypes import FLOATS, Array
from opspec import Affine
from opspec.expression import parse
from opspec.ops.elementwise import Elementwise
from samebits.ir.steps import Step, Value


class FloatCall(NamedTuple):
    """One f32 operation, such as "add", whose arguments are float tensors."""

    function: str
    arguments: tuple[Value, ...]


def float_call(step: Step) -> FloatCall | None:
    """What enters a step's post-ops and its store, if that is a single operation."""
    if not isinstance(step.op, Elementwise):
        return None
    nodes = parse(step.op.expression, tuple((value.dtype, value.rank) for value in step.inputs), "float").steps
    arguments = []
    for argument in (nodes[number] for number in nodes[-1].arguments):
        if argument.function != "decode" or argument.detail not in FLOATS:
            return None
        if (stored := nodes[argument.arguments[0]]).function != "operand":
            return None
        arguments.append(step.inputs[stored.detail])
    return FloatCall(nodes[-1].function, tuple(arguments))


def operand_pairs(step: Step, function: str) -> list[tuple[Value, Value]]:
    """For a commutative function of two tensors, their orders in which the first is not broadcast; the last first."""
    call = float_call(step)
    if call is None or call.function != function or call.arguments[0] is call.arguments[1]:
        return []
    left, right = call.arguments
    return [(a, b) for a, b in ((right, left), (left, right)) if a.shape == step.output.shape]


def as_affine(step: Step, x: Value, axis: int | None) -> Affine | None:
    """The post-op on x with the bits of the step's expression, if that scales or shifts x by constants along `axis`."""
    call = float_call(step)
    if call is None or x.shape != step.output.shape or call.arguments.count(x) != 1:
        return None
    constants = [_along(value, x, axis) for value in call.arguments if value is not x]
    known = [values for values in constants if values is not None]
    if len(known) < len(constants):
        return None
    match call.function, call.arguments.index(x):
        case "add", _:
            return Affine(1, known[0])
        case "subtract", 0:
            return Affine(1, -known[0])
        case "multiply", _:
            return Affine(known[0], -0.0)  # adding -0 changes no product, not even a zero
        case "fma", 0 | 1:
            return Affine(known[0], known[1])
    return None


def _along(value: Value, x: Value, axis: int | None) -> Array | None:
    """A finite constant that varies along at most that axis of x, as an f32 vector."""
    sizes = (1,) * (x.rank - value.rank) + value.shape
    if value.constant is None or any(size != 1 and own != axis for own, size in enumerate(sizes)):
        return None
    with np.errstate(invalid="ignore"):  # a signalling NaN
        values = np.asarray(value.constant.tensor).astype(np.float32).reshape(-1)
    return values if values.size and np.isfinite(values).all() else None
