"""The rotary embedding and the write to the cache. Only the cache has formats, so one kernel takes every problem."""

from dataclasses import replace

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.include.post import post_code
from gpu.ops.reduce.tree_reduce import DEPTH, Partition
from gpu.runtime.choice import choose
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, groups_for, power_of_two_above, require
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.op import Problem
from opspec.ops.reorder import Reorder
from opspec.ops.rotate_and_cache import RotateAndCache

_TOKENS = Struct("rotate_and_cache.cl", "Tokens")
_ARGS = Struct("rotate_and_cache.cl", "RotationArgs")


def _general(problem: Problem[RotateAndCache], traits: Traits) -> list[Launch]:
    (qkv, _, rotation, starts, counts, *norm), (q, cache) = problem.inputs, problem.outputs
    (batch, heads, tokens, size), (_, cached, capacity, _) = q.shape, cache.shape
    copies = [] if problem.op.in_place else _copy_of_cache(problem, traits)
    split = Partition(batch * tokens * (heads + cached), size, power_of_two_above(groups_for(size, DEPTH)), True)
    if not split.groups:
        return copies
    require(split.groups < INDEX_LIMIT, "an index needs more than 31 bits")
    args = _ARGS(
        qkv=_tokens(qkv),
        rotation=_tokens(rotation),
        starts_base=starts.offset([0]),
        counts_base=counts.offset([0]),
        norm_base=norm[0].offset([0, 0]) if norm else 0,
        norm_step=norm[0].axes[0].stride if norm else 0,
        capacity=capacity,
        all_heads=divisor(heads + cached),
        tokens=divisor(tokens),
        heads=heads,
        kv_heads=cached // 2,
        epsilon=problem.op.epsilon,
    )
    defines = {"SRC": qkv.dtype.upper(), "DST": q.dtype.upper(), "HAS_NORM": bool(norm), "STRIDED": True}
    program = Program.of("rotate_and_cache.cl", post_code(problem).defines | defines)
    buffers = [*map(Input, (0, 2, 3, 4)), Input(5) if norm else None, Output(0), Output(1)]
    return [*copies, Launch(program, "rotate_and_cache", split.work_groups, [*buffers, split.pack(1), args])]


def _copy_of_cache(problem: Problem[RotateAndCache], traits: Traits) -> list[Launch]:
    launches = choose(Problem(Reorder(), problem.inputs[1:2], problem.outputs[1:]), traits).launches
    buffers = {Input: Input(1), Output: Output(1)}
    return [replace(each, arguments=[buffers.get(type(arg), arg) for arg in each.arguments]) for each in launches]


def _tokens(x: Layout) -> bytes:
    return _TOKENS(base=x.offset([0, 0, 0]), batch=x.axes[0].stride, token=x.axes[1].stride)


VARIANTS = (Variant("general", _general),)
