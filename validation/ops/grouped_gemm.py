"""Grouped GEMM: cases and oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.grouped_gemm import GroupedGemm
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
    half, other = dice.shuffled(("bf16", "f16"))
    byte, any_code = dice.choice(("i8", "u8")), dice.choice(("u4", "i8", "i4", "u8"))
    forms = [
        Form(half, "u4", half, "hopper", group=64, has_zero_points=True),
        Form(other, "i4", other, "hopper", group=dice.choice((32, 16))),
        Form(half, byte, "f32", "hopper", ("affine*",), dice.choice((0, 32)), dice.chance(0.5)),
        Form(dice.choice((other, "f32")), any_code, "f16", group=16, has_zero_points=dice.chance(0.5)),
        Form("f16", "f16", "f32", "hopper"),
        Form("i8", "i8", "bf16", group=0),
        Form(byte, any_code, "i8", post=("quantize:i8",), group=dice.choice((32, 288)), has_zero_points=True),
        Form(byte, "i8", "i32", post=("clamp_wide*",)),
        Form(half, any_code, half, "int8", group=32, has_zero_points=dice.chance(0.5)),
        Form("f32", "f32", "f32"),
    ]
    return [partial(_case, form) for form in forms]


def _case(form: Form, dice: Dice) -> Case:
    experts = dice.choice((3, 1, 2, 5, 8, 3, 4, 2, 129, 300, 0))
    counts = [0] * experts
    for _ in range(min(experts, dice.integer(1, 4))):
        counts[dice.integer(0, experts - 1)] = draw.size(dice, dice.choice((10, 40, 170)), (8, 16, 64, 128))
    ends, rows = np.cumsum(counts).tolist(), sum(counts) + dice.choice((0, 0, 1, 20))
    wide = dice.chance(0.3)
    for _ in range(dice.choice((0, 0, 0, 2)) if experts else 0):
        far = 2 ** (62 if wide else 31)
        ends[dice.integer(0, experts - 1)] = dice.choice((0, -1, rows // 2, rows + 1, far - 1, -far, far // 2))
    columns, depth = draw_sizes(dice, form, 1, rows + 32 * min(experts, 9))
    op = GroupedGemm(**draw_parameters(dice, form, columns))
    weights, *codings = weight_parts(dice, form, (experts, columns, depth))
    parts = [((rows, depth), form.a), weights, ((experts,), "i64" if wide else "i32"), *codings]
    inputs = [draw_layout(dice, *part) for part in parts + [((experts, columns), form.bias_type)] * dice.chance(0.5)]
    values = draw_values(dice, inputs)
    values[2] = Data("given", given=tuple(ends))
    problem = describe(op, inputs, out=draw_layout(dice, (rows, columns), form.y))
    return Case(draw.with_post(dice, problem, form.post), tuple(values))


def huge(dice: Dice) -> list[Case]:
    inputs = [Layout((1, 32768), "i8"), Layout((3, 32768, 32768), "i8"), Layout((3,), "i32")]
    values = Data("bits", dice.seed()), Data("repeating", dice.seed()), Data("given", given=(0, 0, 1))
    return [Case(describe(GroupedGemm(), inputs), values)]


def oracle(problem: Problem[GroupedGemm], inputs: Sequence[Array]) -> list[Estimate | Array]:
    given = named(problem, inputs)
    rows, experts = len(given["a"]), len(given["offsets"])
    if experts == 0:
        return [Estimate(np.zeros(problem.output.shape), np.inf if problem.post else 0.0)]
    is_later = np.append(given["offsets"], rows)[None] > np.arange(rows)[:, None]
    owners = is_later.argmax(1)

    def multiply(a: Array, weights: Array) -> Array:
        result = np.zeros(problem.output.shape)
        for expert in set(owners.tolist()) - {experts}:
            result[owners == expert] = a[owners == expert] @ weights[expert].T
        return result

    is_spare, bias = (owners == experts)[:, None], given.get("bias")
    if bias is not None:
        bias = np.where(is_spare, np.zeros_like(bias[0]), bias[owners % experts])
    claim = estimate(problem, given, multiply, bias)
    if isinstance(claim, Estimate):  # spare rows skip the post-ops, which an estimate cannot say
        claim = claim._replace(error=np.where(is_spare, np.inf if problem.post else 0, claim.error))
    return [claim]
