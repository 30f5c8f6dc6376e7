"""Chooses each value's format over the whole graph, so that few reorders are left and every kernel is a fast one.

Convolutions want blocked formats; reshapes and outputs want the plain one. These wishes flow backward through the ops
that can work in either. Then, going forward, each step takes the cheapest formats that keep its kernel fast. Most ops
change format for free as they write, so a reorder appears only where that would be slow.
"""

import itertools
from collections.abc import Iterator

from layouts import Layout
from opspec.ops.concat import Concat
from opspec.ops.conv import Conv
from opspec.ops.mvn import Mvn
from samebits.ir.steps import Part, Reshape, Step, Trace, Value, copy_step
from samebits.runtime.targets import Speed, Target

Layouts = dict[Value, Layout]


def choose_formats(trace: Trace, target: Target) -> None:
    _fold_reorders(trace, target)
    wishes, copies = _wishes(trace, target), dict[tuple[Value, Layout], Value]()
    before, trace.steps = trace.steps, []

    def converted(step: Step, value: Value, layout: Layout, reason: str) -> Value:
        if layout != value.layout and (value, layout) not in copies:
            copies[value, layout] = Value(layout)
            trace.steps.append(copy_step(step.name, value, copies[value, layout], f"reorders an input: {reason}"))
        return copies.get((value, layout), value)

    for step in before:
        after = []
        if isinstance(step.op, Reshape):
            needed = step.op.source or _plain(step.inputs[0].layout)
            step.inputs = [converted(step, step.inputs[0], needed, "a reshape needs row-major order")]
        elif isinstance(step.op, Part):
            part = step.inputs[0].layout.view(step.op.axis, step.op.start, step.op.stop)
            after = _write_as(step, {step.output: part}, "it is a part of a tensor in another format")
        elif step.launches:
            chosen, reason = _cheapest(step, wishes, copies, target)
            step.inputs = [converted(step, value, chosen.get(value, value.layout), reason) for value in step.inputs]
            after = _write_as(step, chosen, reason)
        trace.steps += [step, *after]


def best_speed(step: Step, target: Target) -> Speed:
    """The speed of a step in the formats that suit it, before any have been chosen."""
    if step.is_compute_bound:
        return target.speed(step.problem(_all_blocked(step, target) if isinstance(step.op, Conv) else None))
    speed = target.speed(step.problem())
    return speed if not speed.level else min(speed, target.speed(step.problem(_all_blocked(step, target))))


def _fold_reorders(trace: Trace, target: Target) -> None:
    """The step before a bare reorder writes that format itself, and an MVN behind one reads through it."""
    readers, producers, gone = trace.readers(), trace.producers(), set[Step]()
    for step in trace.steps:
        if step.conversion != "copy":
            continue
        source, result = step.inputs[0], step.output
        producer, users = producers.get(source), readers[result]
        is_alone = producer and producer.launches and readers[source] == [step] and len(producer.outputs) == 1
        if producer and is_alone and _is_no_slower(producer, {source: result.layout}, target):
            producer.outputs, producers[result] = [result], producer
            producer.absorb(step)
            gone.add(step)
            continue
        mvns = [user for user in users if user and isinstance(user.op, Mvn)]
        if len(mvns) == len(users) and all(_is_no_slower(mvn, {result: source.layout}, target) for mvn in mvns):
            for mvn in mvns:
                mvn.inputs = [source]
                mvn.absorb(step)
            readers[source] = [*(reader for reader in readers[source] if reader is not step), *mvns]
            gone.add(step)
    trace.steps = [step for step in trace.steps if step not in gone]


def _is_no_slower(step: Step, changes: Layouts, target: Target) -> bool:
    return target.speed(step.problem(changes)).level <= target.speed(step.problem()).level


def _wishes(trace: Trace, target: Target) -> dict[Value, bool]:
    """True where a value's readers want it blocked, and False where they want it plain."""
    wishes: dict[Value, bool] = {}
    for step in reversed(trace.steps):
        wish: bool | None = None
        if isinstance(step.op, Conv):
            wish = True
        elif isinstance(step.op, Reshape) or step.is_compute_bound:
            wish = False
        elif step.outputs and step.output.rank in (4, 5):
            wish = step.output.layout.order.inner != () if step.output.is_pinned else wishes.get(step.output)
            shares_memory = isinstance(step.op, (Part, Concat))
            wish = wish if shares_memory else wish or None
        for value in _activations(step) if wish is not None else ():
            wishes[value] = bool(wish or wishes.get(value))
    return wishes


def _activations(step: Step) -> list[Value]:
    """The inputs whose format is open. Weights are repacked by their kernels."""
    inputs = [step.inputs[0], *step.inputs[2:]] if isinstance(step.op, Conv) else step.inputs
    return [value for value in inputs if value.constant is None and value.rank in (4, 5)]


def _plain(layout: Layout) -> Layout:
    return Layout(layout.shape, layout.dtype)


def _blocked(layout: Layout, target: Target) -> Layout:
    return Layout(layout.shape, layout.dtype, target.blocked_format(layout) or "plain")


def _all_blocked(step: Step, target: Target) -> Layouts:
    return {value: _blocked(value.layout, target) for value in (*_activations(step), *step.outputs)}


def _cheapest(
    step: Step, wishes: dict[Value, bool], copies: dict[tuple[Value, Layout], Value], target: Target
) -> tuple[Layouts, str]:
    """The layouts with the fewest bytes to reorder among those that run fast, and why the first choice was not fast."""
    has_blocks = isinstance(step.op, Conv) or any(not value.layout.order.is_plain for value in _activations(step))
    wanted = {value: _wanted(value, wishes.get(value, has_blocks), target) for value in step.outputs}

    def reordered_bytes(layouts: Layouts) -> int:
        inputs = [v for v in step.inputs if layouts.get(v, v.layout) != v.layout and (v, layouts[v]) not in copies]
        outputs = [v for v in step.outputs if layouts[v] != wanted[v] and (v.is_pinned or v in wishes)]
        return sum(value.layout.nbytes for value in (*inputs, *outputs))

    options = sorted(_options(step, wanted, target), key=reordered_bytes)
    good_enough = best_speed(step, target).level if step.is_compute_bound else 0
    reason = "its kernel reads blocks of features fastest"
    for layouts in options:
        speed = target.speed(step.problem(layouts))
        if speed.level <= good_enough:
            return layouts, reason
        reason = f"otherwise it would run a slower kernel ({speed.reason})" if layouts is options[0] else reason
    return min(options, key=lambda layouts: target.speed(step.problem(layouts)).level), reason


def _wanted(value: Value, is_blocked: bool, target: Target) -> Layout:
    if value.is_pinned:
        return value.layout
    return _blocked(value.layout, target) if is_blocked else _plain(value.layout)


def _options(step: Step, wanted: Layouts, target: Target) -> Iterator[Layouts]:
    if step.conversion == "copy":  # another reorder would not help it
        return iter([wanted])
    inputs = _activations(step) if isinstance(step.op, Conv) else [v for v in step.inputs if v.constant is None]
    blocked, plain = ({v: _blocked(v.layout, target) for v in inputs}, {v: _plain(v.layout) for v in inputs})
    sources = [{}, {v: v.layout.replace(padding=None) for v in inputs}, blocked, plain]
    if isinstance(step.op, Conv):  # it takes plain input too, but gathers it element by element
        sources = [{v: blocked[v] for v in inputs if v.layout.order.is_plain and not blocked[v].is_dense}, blocked]
    results = [
        wanted,
        {v: _blocked(v.layout, target) for v in step.outputs},
        {v: _plain(v.layout) for v in step.outputs},
    ]
    return (source | result for source, result in itertools.product(sources, results))


def _write_as(step: Step, layouts: Layouts, reason: str) -> list[Step]:
    """Gives the outputs their layouts. Returns the reorders for those that are pinned to other ones."""
    reorders = []
    for number, value in enumerate(step.outputs):
        if value.is_pinned and layouts[value] != value.layout:
            step.outputs[number] = Value(layouts[value])
            reorders.append(copy_step(step.name, step.outputs[number], value, f"reorders an output: {reason}"))
        else:
            value.layout = layouts[value]
    return reorders
