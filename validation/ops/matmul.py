"""Matmul: cases and oracle. The kinds of weights are left to grouped GEMM, which runs the same kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec import Quantize
from opspec.op import Problem, describe
from opspec.ops.matmul import Matmul
from refimpl.ops.gemm import definition
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import Estimate
from validation.ops._gemm import (
    Form,
    draw_layout,
    draw_parameters,
    draw_sizes,
    draw_values,
    estimate,
    named,
    weight_parts,
)

DEFINITION = definition


def families(dice: Dice) -> list[Family]:
    a, b = dice.choice(("u8", "i8")), dice.choice(("i8", "u8"))
    forms = [
        Form("f32", "f32", "f32"),
        Form("f16", "f16", "f32", "hopper"),
        Form(a, b, dice.choice(("i32", "i32", "i8", "i64"))),
        dice.choice(
            (
                Form("bf16", "f32", "f16", post=("affine*", "silu"), bias="f32"),
                Form(b, a, "u8", post=("dequantize*", "quantize:u8"), bias="f32"),
                Form("f16", "i4", "f16", post=("leaky_relu*",), group=16),
            )
        ),
        Form("f16", "f16", "f16", "hopper", ("round_to:f16", "affine*", "round_to:f16"), residual="f16", residual_at=3),
        dice.choice(
            (
                Form("f32", "f32", "f32", post=("relu",), residual="f32", residual_at=0),
                Form(a, b, "i32", residual="i8", residual_at=0),
                Form(b, a, "i8", post=("affine*", "affine*", "quantize:i8"), residual="bf16", residual_at=1),
                Form(a, "u4", "bf16", post=("clamp*",), group=32, residual="u8", residual_at=1),
            )
        ),
        Form(a, b, "i32", post=("relu",)),
        dice.choice(
            (
                Form("f32", "i8", "f32", "int8", group=0, residual="f32", residual_at=0),
                Form("f16", dice.choice(("i4", "u8")), "f16", "int8", ("affine*",), group=0, scales="f32"),
                Form("bf16", dice.choice(("i8", "u4")), "bf16", "int8", group=32, has_zero_points=dice.chance(0.5)),
            )
        ),
        Form("bf16", "u4", "bf16", "hopper", group=32, has_zero_points=True),
    ]
    return [partial(_case, form, number == 0) for number, form in enumerate(forms)]


def _case(form: Form, any_bias: bool, dice: Dice) -> Case:
    batch = [dice.choice((2, 1, 3)) for _ in range(dice.choice((0, 0, 1, 2, 2, 3, 4)))]
    rows = draw.size(dice, max(4, 200 // math.prod(batch)), (8, 16, 128)) * (not dice.chance(0.02))
    if form.accumulate == "int8" and dice.chance(0.4):  # a token's, which has a kernel of its own
        batch, rows = [], 1
    columns, depth = draw_sizes(dice, form, math.prod(batch), rows)
    if form.accumulate == "int8" and (batch, rows) == ([], 1) and dice.chance(0.4):
        columns, depth = dice.choice(((columns + 9000, 192), (columns, depth + 8192)))
    is_coded = form.group is not None
    depth *= is_coded or not dice.chance(0.02)
    transposed = dice.chance(0.3), is_coded or dice.chance(0.5)

    def shape_of(matrix: tuple[int, int], may_be_vector: bool) -> tuple[int, ...]:
        if may_be_vector and dice.chance(0.1):
            return (depth,)
        return (*(1 if dice.chance(0.2) else size for size in batch[dice.choice((0, 0, 1, 4)) :]), *matrix)

    a = shape_of((depth, rows) if transposed[0] else (rows, depth), True)
    b = shape_of((columns, depth) if transposed[1] else (depth, columns), not is_coded)
    parameters = draw_parameters(dice, form, columns if len(b) > 1 else 1)
    op = Matmul(**parameters, transpose_a=transposed[0], transpose_b=transposed[1])
    inputs = [draw_layout(dice, *part) for part in [(a, form.a), *weight_parts(dice, form, b)]]
    result = describe(op, inputs).output.shape
    if form.bias or dice.chance(0.5):
        own = result[dice.integer(0, len(result)) :] if any_bias else result[-1:] * (len(b) > 1)
        inputs.append(draw_layout(dice, tuple(1 if dice.chance(0.2) else size for size in own), form.bias_type))
    if form.residual:
        op = replace(op, residual_at=form.residual_at)
        inputs.append(draw_layout(dice, result, form.residual))
    problem = describe(op, inputs, out=draw_layout(dice, result, form.y))
    return Case(draw.with_post(dice, problem, form.post), tuple(draw_values(dice, inputs)))


def huge(dice: Dice) -> list[Case]:
    op, tall, small = Matmul(transpose_b=True), Layout((2**24 + 77, 128), "i8"), Layout((3, 128), "i8")
    wide = [Layout((46_400, 16), "i8"), Layout((46_401, 16), "i8")]
    problems = [describe(op, [tall, small]), describe(op, wide, post=Quantize(0.5))]
    return [Case(problem, (Data("repeating", dice.seed()), Data("ties", dice.seed()))) for problem in problems]


def oracle(problem: Problem[Matmul], inputs: Sequence[Array]) -> list[Estimate | Array]:
    op, given = problem.op, named(problem, inputs)
    b = given["weights"]
    given["weights"] = b[None] if b.ndim == 1 else b if op.transpose_b else b.swapaxes(-1, -2)

    def multiply(a: Array, weights: Array) -> Array:
        a = a.swapaxes(-1, -2) if op.transpose_a and a.ndim > 1 else a
        return np.asarray(a @ (weights[0] if b.ndim == 1 else weights.swapaxes(-1, -2)))

    return [estimate(problem, given, multiply, given.get("bias"))]
