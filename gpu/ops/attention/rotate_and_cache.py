"""The rotary embedding and the write to the cache. Only the cache has formats."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.include.post import post_code
from gpu.ops.reduce.tree_reduce import DEPTH, Partition, has_aligned_chunks
from gpu.runtime.choice import choose
from gpu.runtime.launch import (
    Input,
    Launch,
    Output,
    Program,
    Traits,
    Variant,
    also_for_nvidia,
    bytes_ahead,
    groups_for,
    power_of_two_above,
    require,
)
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.op import Problem
from opspec.ops.reorder import Reorder
from opspec.ops.rotate_and_cache import RotateAndCache

_TOKENS = Struct("rotate_and_cache.h", "Tokens")
_ARGS = Struct("rotate_and_cache.h", "RotationArgs")


def _general(problem: Problem[RotateAndCache], traits: Traits) -> list[Launch]:
    size = problem.outputs[0].shape[3]
    split = Partition(_all_heads(problem), size, power_of_two_above(groups_for(size, DEPTH)), True)
    return _launches(problem, traits, "rotate_and_cache", {}, split.work_groups, split.pack(1))


def _halves(problem: Problem[RotateAndCache], traits: Traits) -> list[Launch]:
    (qkv, _, rotation, _, _, *norm), (q, _) = problem.inputs, problem.outputs
    width = power_of_two_above(q.shape[3] // (2 * DEPTH))
    require(q.shape[3] == 2 * DEPTH * width, f"a head's size is not a power of two from {2 * DEPTH}")
    require(
        all(each.count and has_aligned_chunks(each, [each.rank - 1]) for each in (qkv, rotation, *norm)),
        "rows are not aligned",
    )
    count, defines = _all_heads(problem), {"SIZE_SHIFT": width.bit_length() - 1}
    require(count < INDEX_LIMIT, "an index needs more than 31 bits")
    return _launches(problem, traits, "rotate_halves", defines, groups_for(count * width), np.uint32(count))


def _all_heads(problem: Problem[RotateAndCache]) -> int:
    (batch, heads, tokens, _), (_, cached, _, _) = (each.shape for each in problem.outputs)
    return batch * tokens * (heads + cached)


def _launches(
    problem: Problem[RotateAndCache], traits: Traits, kernel: str, defines: dict[str, Any], groups: int, sizes: Any
) -> list[Launch]:
    (qkv, _, rotation, starts, counts, *norm), (q, cache) = problem.inputs, problem.outputs
    (_, heads, tokens, _), (_, cached, capacity, _) = q.shape, cache.shape
    copies = [] if problem.op.in_place else _copy_of_cache(problem, traits)
    if not groups:
        return copies
    require(_all_heads(problem) < INDEX_LIMIT, "an index needs more than 31 bits")
    args = _ARGS(
        qkv=_tokens(qkv),
        rotation=_tokens(rotation),
        starts_base=starts.offset([0]),
        counts_base=counts.offset([0]),
        norm_base=norm[0].offset([0, 0]) if norm else 0,
        norm_step=norm[0].axes[0].stride if norm else 0,
        norm_ahead=bytes_ahead(norm[0]) if norm else 0,
        capacity=capacity,
        all_heads=divisor(heads + cached),
        tokens=divisor(tokens),
        heads=heads,
        kv_heads=cached // 2,
        epsilon=problem.op.epsilon,
    )
    defines |= {"SRC": qkv.dtype.upper(), "DST": q.dtype.upper(), "HAS_NORM": bool(norm), "STRIDED": True}
    program = Program.of(f"{kernel}.cl", post_code(problem).defines | defines)
    buffers = [*map(Input, (0, 2, 3, 4)), Input(5) if norm else None, Output(0), Output(1)]
    return [*copies, Launch(program, kernel, groups, [*buffers, sizes, args])]


def _copy_of_cache(problem: Problem[RotateAndCache], traits: Traits) -> list[Launch]:
    launches = choose(Problem(Reorder(), problem.inputs[1:2], problem.outputs[1:]), traits).launches
    buffers = {Input: Input(1), Output: Output(1)}
    return [replace(each, arguments=[buffers.get(type(arg), arg) for arg in each.arguments]) for each in launches]


def _tokens(x: Layout) -> bytes:
    return _TOKENS(base=x.offset([0, 0, 0]), batch=x.axes[0].stride, token=x.axes[1].stride)


VARIANTS = (*also_for_nvidia(Variant("halves", _halves)), Variant("general", _general))
