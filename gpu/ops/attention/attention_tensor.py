"""The tensor-core variants of attention."""

from dataclasses import replace
from typing import NamedTuple

from gpu.arch import PORTABLE, Feature
from gpu.ops.attention.attention_call import MOST_SPLIT_ROWS, AttentionCall, Tiling, has_runs
from gpu.runtime.choice import choose
from gpu.runtime.launch import Input, Launch, Output, Scratch, Traits, Variant, groups_for, require
from layouts import Layout
from opspec.op import Problem
from opspec.ops.attention import BLOCK, SPAN, Attention
from opspec.ops.reorder import Reorder

_PANEL = 64  # columns
_DEPTHS = (32, 64, 96, 128, 192, 256, 384, 512)  # that are compiled
_EMULATED_PLACES = 4  # so few that even in small problems a work-group may take several spans


class Shape(NamedTuple):
    rows: int
    stages: int  # at most
    resident: int  # the work-groups that should share a compute unit


def launches(call: AttentionCall, shape: Shape, splits: int | None, traits: Traits) -> list[Launch]:
    require(call.op.accumulate == "hopper", "tensor cores do not round as an fma chain does")
    follows_the_rule = traits.is_emulated or traits.arch.accumulate == "hopper"
    require(follows_the_rule, "only the tensor cores of sm_90 follow the hopper rule")
    require(call.depth <= _DEPTHS[-1], f"D is more than {_DEPTHS[-1]}")
    stages = _stages(call, shape, traits)
    require(stages >= 2, "two stages do not fit in local memory")
    copies = [launch for name in "qkv" for launch in _align(call, name, traits)]
    depth, width = _depth(call), _width(call)
    defines = {
        "DEPTH": depth,
        "STAGES": stages,
        "RESIDENT": shape.resident,
        # An emulation gains nothing from a second program that has these, or from unrolling.
        "FILLS_PANELS": not traits.is_emulated and call.depth == depth and depth % _PANEL == call.width % width == 0,
        "IS_GPU": not traits.is_emulated,
    }
    return copies + call.launches(
        "attention_tensor", Tiling(shape.rows, width, 2 * shape.rows, splits), defines, traits
    )


def _depth(call: AttentionCall) -> int:
    return next((depth for depth in _DEPTHS if depth >= call.depth), call.depth)


def _width(call: AttentionCall) -> int:
    """Wider values are shared among work-groups, each of which finds the scores again."""
    return _PANEL if call.width <= _PANEL else 2 * _PANEL


def _stages(call: AttentionCall, shape: Shape, traits: Traits) -> int:
    room = (traits.arch.local_memory or traits.local_memory) // shape.resident - (8192 if traits.is_emulated else 1024)
    row_bytes = groups_for(_depth(call), _PANEL) * 2 * _PANEL
    return min(shape.stages, (room - shape.rows * row_bytes) // (BLOCK * (row_bytes + 2 * _width(call))))


def _fitting(call: AttentionCall, shapes: list[Shape], traits: Traits) -> Shape:
    return next((shape for shape in shapes if _stages(call, shape, traits) >= min(shape.stages, 3)), Shape(64, 2, 1))


def _align(call: AttentionCall, name: str, traits: Traits) -> list[Launch]:
    """Where copies of 16 bytes cannot read an operand, puts a copy of it in its place."""
    x = call.layouts[name]
    if not x.count or has_runs(x, 8):
        return []
    aligned = Layout(x.shape, x.dtype, padding=[(0, 0)] * 3 + [(0, -x.shape[3] % 8)])
    buffers = {Input: call.buffers[name], Output: Scratch(aligned.nbytes)}
    call.layouts[name], call.buffers[name] = aligned, buffers[Output]
    reorder = choose(Problem(Reorder(), (x,), (aligned,)), traits._replace(arch=PORTABLE)).launches
    return [replace(each, arguments=[buffers.get(type(arg), arg) for arg in each.arguments]) for each in reorder]


def _decode(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    shape = _fitting(call, [Shape(64, 3, 2), Shape(64, 3, 1)], traits)
    places = _EMULATED_PLACES if traits.is_emulated else shape.resident * traits.compute_units
    return launches(call, shape, call.splits_for(shape.rows, _width(call), places), traits)


def _prefill(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    shapes = [Shape(64, 3, 2), Shape(64, 3, 1)]
    if traits.is_emulated or (call.rows > 64 and call.tiles(128, _width(call)) >= traits.compute_units):
        shapes = [Shape(128, 3, 1), Shape(128, 2, 1)]
        if not traits.is_emulated:  # two work-groups drift apart, so one's products hide the other's scalar work
            shapes.insert(0, Shape(64, 3, 2))
        if max(call.depth, call.width) <= _PANEL and "mask" not in call.op.given:  # then half the registers will do
            shapes.insert(0, Shape(128, 4, 2))
    return launches(call, _fitting(call, shapes, traits), None, traits)


def _needs_no_split(problem: Problem[Attention], traits: Traits) -> str | None:
    call = AttentionCall(problem)
    if call.keys <= SPAN:
        return "has one span of keys"
    is_even = "lengths" not in call.op.given and call.tiles(MOST_SPLIT_ROWS, _width(call)) >= traits.compute_units
    return "fills the device without splitting the keys" if is_even else None


def _lacks_room(traits: Traits) -> str | None:
    return "needs 48 KB of local memory" if traits.local_memory < 48 * 1024 else None


DECODE = Variant("tensor_decode", _decode, _needs_no_split, Feature.MMA, _lacks_room)
PREFILL = Variant("tensor_prefill", _prefill, None, Feature.MMA, _lacks_room)
