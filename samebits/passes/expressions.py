"""Chains of elementwise steps, gathers and rearrangements become one elementwise expression."""

from collections.abc import Mapping

from layouts import ArgumentError
from opspec.ops.concat import Concat
from opspec.ops.elementwise import Elementwise
from opspec.ops.gather import Gather
from opspec.selection import Selecting
from samebits.ir.steps import Part, Reshape, Step, Trace, Value
from samebits.passes.formulas import POST_FORMULAS, Composer
from samebits.runtime.targets import Target

_LARGEST_GROUP = 24
_SHORT_ROW = 16  # a concat into rows this short would spend a launch on a few strided columns of each input


def fuse_expressions(trace: Trace, target: Target) -> None:
    for root in reversed(list(trace.steps)):
        if not (root.launches and _has_formula(root)) or root not in trace.steps:
            continue
        readers = trace.readers()
        group = _group_of(root, trace.steps[: trace.steps.index(root)], readers)
        while group := _trimmed(group):
            if _fuse(root, group):
                trace.prune()
                break
            group.pop()


def _has_formula(step: Step) -> bool:
    if isinstance(step.op, Concat):
        return step.op.axis in (-1, step.output.rank - 1) and step.output.shape[-1] <= _SHORT_ROW
    return isinstance(step.op, (Elementwise, Gather, Selecting, Part, Reshape)) or step.conversion is not None


def _group_of(root: Step, earlier: list[Step], readers: Mapping[Value, list[Step | None]]) -> list[Step]:
    """The steps that the root can take over, nearest first. Only cheap ones are repeated for other readers."""
    group, wanted = [], set(root.inputs)
    vanishing: set[Step | None] = {root}
    for step in reversed(earlier):
        value = step.outputs[0] if step.outputs else None
        if value not in wanted or value is None or not value.layout.count or value.is_pinned or not _has_formula(step):
            continue
        if any(each.name not in POST_FORMULAS for each in step.post):
            continue
        is_private = vanishing.issuperset(readers[value])
        is_index_arithmetic = value.dtype in ("i32", "i64") and not step.post
        if is_private or is_index_arithmetic or _only_moves(step):
            group.append(step)
            wanted.update(step.inputs)
            vanishing.update([step] * is_private)
    return group[:_LARGEST_GROUP]


def _only_moves(step: Step) -> bool:
    return step.is_view or (isinstance(step.op, Selecting) and not step.post)


def _trimmed(group: list[Step]) -> list[Step]:
    """Without the views that have no work behind them: those are free as they are."""
    kept: list[Step] = []
    for step in reversed(group):
        if step.launches or any(step.inputs[0] in other.outputs for other in kept):
            kept.append(step)
    return kept[::-1]


def _fuse(root: Step, group: list[Step]) -> bool:
    composer = Composer({step.output: step for step in group}, root.output.shape)
    try:
        op = Elementwise(composer.expression(root), root.output.shape)
        op.results([value.layout for value in composer.operands])
    except (ArgumentError, RecursionError):  # too many operands or steps
        return False
    root.op, root.inputs = op, composer.operands
    for step in reversed(group):
        root.absorb(step)
    return True
