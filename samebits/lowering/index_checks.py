"""In a graph, an index, an offset or an integer result that is out of range is an error.

Kernels clamp, so nothing strays. What cannot be proven to be in range gets a few more steps, which gather the evidence
in one small hidden output for the host to judge.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.elementwise import Elementwise, expression_of
from opspec.ops.gather import Gather, as_elementwise
from opspec.ops.grouped_gemm import GroupedGemm, check_offsets
from opspec.ops.scatter import Scatter
from opspec.ops.sort_by_expert import SortByExpert
from opspec.ops.weighted_sum import WeightedSum
from samebits.ir.steps import Evidence, Step, Value
from samebits.lowering.overflow_checks import overflow_evidence
from samebits.lowering.ranges import Ranges
from samebits.lowering.subscripts import NO_FAULT, Faults, faults_of, unproven_subscripts
from samebits.lowering.tracer import Tracer

_MOST_READ = 4096  # faults that the host reads as they are; more are first reduced to one

Judge = Callable[[Array], None]


class _Check(NamedTuple):
    node: str
    length: int  # of its part of the evidence
    judge: Judge


def add_index_checks(ops: Tracer) -> None:
    """For the steps that will run, and those that the host has run in order to learn a shape."""
    trace, checks, parts = ops.trace, list[_Check](), list[Value]()
    ranges, steps = Ranges(trace), trace.steps
    trace.prune()
    live, trace.steps = set(trace.steps), []
    for step in steps:
        trace.steps.append(step)
        has_run = any(map(ops.is_known, step.outputs))
        if not (step in live or has_run) or not any(value.layout.count for value in step.outputs):
            continue
        ops.begin(step.name)
        recorded = len(trace.steps)
        for evidence, judge in chain(_evidence(ops, step, ranges), overflow_evidence(ops, step, ranges)):
            check = _Check(step.name, evidence.layout.count, judge)
            if evidence.is_static or has_run:
                _judge([check], ops.known(evidence))
            else:
                checks.append(check)
                parts.append(evidence)
        for each in trace.steps[recorded:]:
            each.notes.append("checks indices or integers that are not proven to be in range")
    if parts:
        name = "#" * (1 + max(map(len, trace.outputs)))  # that of no other output
        ops.begin(checks[-1].node)
        trace.outputs[name] = parts[0] if len(parts) == 1 else ops.concat(parts, 0)
        trace.outputs[name].is_pinned = True
        trace.evidence = Evidence(name, partial(_judge, checks))


def _evidence(ops: Tracer, step: Step, ranges: Ranges) -> Iterator[tuple[Value, Judge]]:
    """Vectors of i64."""
    if isinstance(step.op, GroupedGemm):
        rows, offsets = step.inputs[0].shape[0], step.inputs[2]
        source = ranges.producers.get(offsets)
        is_sorted = source and isinstance(source.op, SortByExpert) and offsets is source.outputs[0]
        if not (is_sorted and _is_within(offsets, 0, rows, ranges)):
            yield ops.reorder(offsets, dtype="i64", padding=0), partial(check_offsets, rows=rows)
    for op, operands, size in _unproven(step, ranges):
        problem = describe(op, [value.layout for value in operands], format="plain", dtype="i64")
        faults = Value(problem.output)
        ops.record(Step(step.name, op, operands, [faults]))  # as it is: a call might change the operands' precision
        if faults.layout.count > _MOST_READ:
            faults = ops.reduce(faults, "max")
        yield ops.reshape(faults, [-1]), partial(_require_no_fault, step.op.name, size)


def _unproven(step: Step, ranges: Ranges) -> Iterator[Faults]:
    if isinstance(step.op, (Elementwise, Gather)):
        problem: Problem[Elementwise] = (
            as_elementwise(step.problem()) if isinstance(step.op, Gather) else step.problem()
        )
        yield from unproven_subscripts(expression_of(problem).steps, step.inputs, step.output.shape, ranges)
        return
    if isinstance(step.op, SortByExpert):
        indices, first, size = step.inputs[0], 0, step.op.experts
    elif isinstance(step.op, WeightedSum):
        indices, first, size = step.inputs[1], -step.inputs[0].shape[0], step.inputs[0].shape[0]
    elif isinstance(step.op, Scatter) and step.inputs[2].layout.count:
        size = step.output.shape[step.op.axis]
        indices, first = step.inputs[1], -size
    else:
        return
    if not _is_within(indices, first, size - 1, ranges):
        yield faults_of(indices, first, size)


def _is_within(value: Value, low: int, high: int, ranges: Ranges) -> bool:
    bound = ranges.of(value)
    return not value.layout.count or (bound is not None and bound.within(low, high))


def _require_no_fault(op_name: str, size: int, faults: Array) -> None:
    for fault in faults[faults != NO_FAULT][:1]:
        raise ArgumentError(f"{op_name}: index {int(fault) ^ NO_FAULT} is out of range for an axis of size {size}")


def _judge(checks: Sequence[_Check], evidence: Array) -> None:
    """Only the first fault counts, since later ones may follow from it."""
    for check, part in zip(checks, np.split(evidence, np.cumsum([each.length for each in checks])), strict=False):
        try:
            check.judge(part)
        except ArgumentError as error:
            raise ArgumentError(f"node {check.node!r}: {error}") from None
