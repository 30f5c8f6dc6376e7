"""The tensor-core variants of attention."""

from dataclasses import replace
from typing import NamedTuple

from gpu.arch import PORTABLE, Feature
from gpu.ops.attention.attention_call import MOST_SPLIT_ROWS, AttentionCall, Tiling, has_runs
from gpu.runtime.choice import choose
from gpu.runtime.launch import Input, Launch, Output, Scratch, Traits, Variant, groups_for, lacks_hopper_rule, require
from layouts import Layout
from opspec.op import Problem
from opspec.ops.attention import BLOCK, SPAN, Attention
from opspec.ops.reorder import Reorder

_PANEL = 64  # columns
_DEPTHS = (32, 64, 96, 128, 192, 256, 384, 512)  # that are compiled
_SINGLE_ROWS = 8
_MOST_ABREAST = 32  # heads, so that several work-groups still read the same keys at a time
_REGISTERS = {128: (56, 224), 192: (56, 152)}  # of the producer and the consumers, by the rows of a tile
_FEWEST_NARROW_KEYS = 1024
_MOST_UNEVEN_SPANS = 8  # by which sequences may differ, before one is worth several work-groups
_EMULATED_PLACES = 4  # so few that even in small problems a work-group may take several spans


class Shape(NamedTuple):
    rows: int
    stages: int  # at most
    resident: int  # the work-groups that should share a compute unit
    is_persistent: bool = False  # and then, unless it is emulated, it has a producer


def launches(call: AttentionCall, shape: Shape, splits: int | None, traits: Traits) -> list[Launch]:
    _require_the_rule(call, traits)
    require(call.depth <= _DEPTHS[-1], f"D is more than {_DEPTHS[-1]}")
    stages = _stages(call, shape, traits)
    require(stages >= 2, "two stages do not fit in local memory")
    copies = [launch for name in "qkv" for launch in _align(call, name, traits)]
    depth, width, has_producer = _depth(call), _width(call), shape.is_persistent and not traits.is_emulated
    defines = {
        "DEPTH": depth,
        "STAGES": stages,
        "RESIDENT": shape.resident,
        # An emulation gains nothing from a second program that has these, or from unrolling.
        "FILLS_PANELS": not traits.is_emulated and call.depth == depth and depth % _PANEL == call.width % width == 0,
        "IS_GPU": not traits.is_emulated,
        "HAS_PRODUCER": has_producer,
    }
    if has_producer:
        defines |= dict(zip(("PRODUCER_REGISTERS", "CONSUMER_REGISTERS"), _REGISTERS[shape.rows], strict=True))
    most_groups = (_EMULATED_PLACES if traits.is_emulated else traits.compute_units) if shape.is_persistent else None
    heads = call.batch * call.key_heads if call.op.causal and splits is None else 1
    abreast = max(count for count in range(1, _MOST_ABREAST + 1) if heads % count == 0)
    tiling = Tiling(shape.rows, width, 2 * shape.rows + 128 * has_producer, splits, most_groups, abreast)
    return copies + call.launches("attention_tensor", tiling, defines, traits)


def _require_the_rule(call: AttentionCall, traits: Traits) -> None:
    require(call.op.accumulate == "hopper", "tensor cores do not round as an fma chain does")
    follows_the_rule = not lacks_hopper_rule(traits)
    require(follows_the_rule, "only the tensor cores of sm_90 follow the hopper rule")


def _depth(call: AttentionCall) -> int:
    return next((depth for depth in _DEPTHS if depth >= call.depth), call.depth)


def _width(call: AttentionCall) -> int:
    """Wider values are shared among work-groups, each of which finds the scores again."""
    return _PANEL if call.width <= _PANEL else 2 * _PANEL


def _stages(call: AttentionCall, shape: Shape, traits: Traits) -> int:
    room = (traits.arch.local_memory or traits.local_memory) // shape.resident - (8192 if traits.is_emulated else 1024)
    row_bytes = groups_for(_depth(call), _PANEL) * 2 * _PANEL
    queries_bytes = shape.rows * row_bytes * (2 if shape.is_persistent and not traits.is_emulated else 1)
    return min(shape.stages, (room - queries_bytes) // (BLOCK * (row_bytes + 2 * _width(call))))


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


def _single(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    _require_the_rule(call, traits)
    require(call.queries == 1 and "mask" not in call.op.given, "has a mask, or not one query for each head")
    require(call.group <= _SINGLE_ROWS, f"more than {_SINGLE_ROWS} heads share one of k and v")
    require(max(call.depth, call.width) <= 2 * _PANEL, f"D or Dv is more than {2 * _PANEL}")
    width = _PANEL if max(call.depth, call.width) <= _PANEL else 2 * _PANEL
    require(2 * SPAN * width + 16 * 1024 <= (traits.arch.local_memory or traits.local_memory), "a span does not fit")
    copies = [launch for name in "qkv" for launch in _align(call, name, traits)]
    splits = call.splits_for(_SINGLE_ROWS, width, _EMULATED_PLACES if traits.is_emulated else 16 * traits.compute_units)
    defines = {"RESIDENT": 3, "IS_GPU": not traits.is_emulated}
    return copies + call.launches("attention_single", Tiling(_SINGLE_ROWS, width, SPAN, splits), defines, traits)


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
        if max(call.depth, call.width) <= _PANEL and "mask" not in call.op.given:  # then fewer registers will do
            shapes.insert(0, Shape(64, 4, 3))
    return launches(call, _fitting(call, shapes, traits), None, traits)


def _ring_shape(call: AttentionCall, traits: Traits) -> Shape:
    if traits.is_emulated:
        return _fitting(call, [Shape(128, 3, 1), Shape(128, 2, 1)], traits)._replace(is_persistent=True)
    return Shape(192 if max(call.depth, call.width) <= _PANEL else 128, 4, 1, True)


def _ring(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    require("mask" not in call.op.given, "it has a mask")
    require(call.depth <= 2 * _PANEL, f"D is more than {2 * _PANEL}")
    return launches(call, _ring_shape(call, traits), None, traits)


def _leaves_units_idle(problem: Problem[Attention], traits: Traits) -> str | None:
    call = AttentionCall(problem)
    rows = _ring_shape(call, traits).rows
    if call.rows < 2 * rows or call.tiles(rows, _width(call)) < 2 * traits.compute_units:
        return "has too few queries for large tiles"
    if max(call.depth, call.width) <= _PANEL and call.keys < _FEWEST_NARROW_KEYS:
        return "has too few keys for large tiles"
    is_uneven = call.op.causal and call.batch * call.key_heads > _MOST_ABREAST
    return "has too many heads to deal out its tiles by length" if is_uneven else None


def _fills_device(problem: Problem[Attention], traits: Traits) -> str | None:
    call = AttentionCall(problem)
    is_even = "lengths" not in call.op.given or call.spans <= _MOST_UNEVEN_SPANS
    is_full = call.tiles(MOST_SPLIT_ROWS, _width(call)) >= traits.compute_units
    return "fills the device without splitting the keys" if is_even and is_full else None


def _needs_no_split(problem: Problem[Attention], traits: Traits) -> str | None:
    return "has one span of keys" if AttentionCall(problem).keys <= SPAN else _fills_device(problem, traits)


def _unsupported(traits: Traits) -> str | None:
    return "needs 48 KB of local memory" if traits.local_memory < 48 * 1024 else lacks_hopper_rule(traits)


def _lacks_ring_room(traits: Traits) -> str | None:
    return "needs 128 KB of local memory" if traits.is_emulated and traits.local_memory < 128 * 1024 else None


SINGLE = Variant("tensor_single", _single, _fills_device, Feature.MMA, _unsupported)
DECODE = Variant("tensor_decode", _decode, _needs_no_split, Feature.MMA, _unsupported)
RING = Variant("tensor_ring", _ring, _leaves_units_idle, Feature.WGMMA, _lacks_ring_room)
PREFILL = Variant("tensor_prefill", _prefill, None, Feature.MMA, _unsupported)
