"""Chains of elementwise steps, gathers and rearrangements become one elementwise expression."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from layouts import ArgumentError
from opspec.ops.concat import Concat
from opspec.ops.elementwise import Elementwise, expression_of
from opspec.ops.gather import Gather
from opspec.selection import Selecting
from samebits.ir.steps import Part, Reshape, Step, Trace, Value
from samebits.passes.formulas import POST_FORMULAS, Composer
from samebits.runtime.targets import Target

_LARGEST_GROUP = 24
_MOST_POST_OPS = 48  # in a group; far more would not fit in an expression, and each try at that is slow
_MOST_REPEATED = 4  # work on shared indices that a group does again; unbounded, each link would redo its whole chain
_LOOKUP_COST = 3  # of that work, where plain arithmetic costs 1
_SHORT_ROW = 16  # a concat into rows this short would spend a launch on a few strided columns of each input


def fuse_expressions(trace: Trace, target: Target) -> None:
    uses = _Uses(trace)
    for root in reversed(trace.steps):
        if root in uses.dropped or not (root.launches and _has_formula(root)):
            continue
        group, inputs = _group_of(root, uses), root.inputs
        if _fuse(root, _fitting(root, group)):
            uses.update(root, inputs)


class _Uses:
    """Who writes and who reads each value, kept up to date as steps take over others."""

    def __init__(self, trace: Trace) -> None:
        self.steps, self.dropped = trace.steps, set[Step]()
        self.written_at = {value: time for time, step in enumerate(trace.steps) for value in step.outputs}
        self.readers = defaultdict(set, {value: set(steps) for value, steps in trace.readers().items()})

    def update(self, changed: Step, former_inputs: list[Value]) -> None:
        """Drops the steps that have lost their last reader."""
        for value in changed.inputs:
            self.readers[value].add(changed)
        lost = [(changed, value) for value in former_inputs if value not in changed.inputs]
        for reader, value in lost:
            self.readers[value].discard(reader)
            step = self.steps[self.written_at[value]] if value in self.written_at else None
            if step and step not in self.dropped and not any(self.readers[each] for each in step.outputs):
                self.dropped.add(step)
                lost += [(step, each) for each in step.inputs]


def _has_formula(step: Step) -> bool:
    if isinstance(step.op, Concat):
        return step.op.axis in (-1, step.output.rank - 1) and step.output.shape[-1] <= _SHORT_ROW
    return isinstance(step.op, (Elementwise, Gather, Selecting, Part, Reshape)) or step.conversion is not None


def _group_of(root: Step, uses: _Uses) -> list[Step]:
    """The steps that the root can take over, nearest first. Only cheap ones are repeated for other readers."""
    group, wanted = list[Step](), set[Value]()
    vanishing: set[Step | None] = {root}
    latest_first: list[int] = []
    repeated = 0

    def want(values: Iterable[Value]) -> None:
        for value in values:
            if value not in wanted and value in uses.written_at:
                wanted.add(value)
                heapq.heappush(latest_first, -uses.written_at[value])

    want(root.inputs)
    while latest_first and len(group) < _LARGEST_GROUP and sum(len(each.post) for each in group) < _MOST_POST_OPS:
        step = uses.steps[-heapq.heappop(latest_first)]
        value = step.output
        if not value.layout.count or value.is_pinned or not _has_formula(step):
            continue
        if step.clamps_integers or any(each.name not in POST_FORMULAS for each in step.post):
            continue
        is_private = uses.readers[value] <= vanishing
        is_index_arithmetic = value.dtype in ("i32", "i64") and not step.post
        cost = 0 if is_private or _only_moves(step) else _LOOKUP_COST if _looks_up(step) else 1
        if not cost or (is_index_arithmetic and repeated + cost <= _MOST_REPEATED):
            repeated += cost
            group.append(step)
            want(step.inputs)
            vanishing.update([step] * is_private)
    return group


def _looks_up(step: Step) -> bool:
    is_subscripted = isinstance(step.op, Elementwise) and bool(expression_of(step.problem()).details("element"))
    return is_subscripted or isinstance(step.op, Gather)


def _only_moves(step: Step) -> bool:
    return step.is_view or (isinstance(step.op, Selecting) and not step.post)


def _trimmed(group: list[Step]) -> list[Step]:
    """Without the views that have no work behind them: those are free as they are."""
    kept: list[Step] = []
    for step in reversed(group):
        if step.launches or any(step.inputs[0] in other.outputs for other in kept):
            kept.append(step)
    return kept[::-1]


def _fitting(root: Step, group: list[Step]) -> list[Step]:
    """As many of the nearest steps as fit in one expression. Each try is slow, so it bisects."""

    def is_too_many(count: int) -> bool:
        steps = _trimmed(group[:count])
        return bool(steps) and _composed(root, steps) is None

    count = bisect_left(range(1, len(group)), True, key=is_too_many) if is_too_many(len(group)) else len(group)
    return _trimmed(group[:count])


def _composed(root: Step, group: list[Step]) -> tuple[Elementwise, list[Value]] | None:
    composer = Composer({step.output: step for step in group}, root.output.shape)
    try:
        op = Elementwise(composer.expression(root), root.output.shape)
        op.results([value.layout for value in composer.operands])
    except (ArgumentError, RecursionError):  # too many operands or steps
        return None
    return op, composer.operands


def _fuse(root: Step, group: list[Step]) -> bool:
    if not group or (composed := _composed(root, group)) is None:
        return False
    root.op, root.inputs = composed
    for step in reversed(group):
        root.absorb(step)
    return True
