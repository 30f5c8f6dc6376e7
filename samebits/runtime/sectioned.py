"""A model with nodes whose shapes depend on data. The host runs those, and the backend the sections between them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from layouts import Layout, Tensor
from layouts.ieee import ieee_arithmetic
from layouts.tensor import BaseTensor
from samebits.ir import signature
from samebits.ir.graph import Input
from samebits.ir.sections import Section, sections_of
from samebits.ir.steps import Tap
from samebits.lowering.resolve import resolve
from samebits.lowering.tracer import Tracer
from samebits.runtime.model import Model
from samebits.runtime.report import Report
from samebits.runtime.taps import Dump, Replacements, Taps

Tensors = dict[str, BaseTensor]


class SectionedModel(Model):
    """Each section is a model of its own, with plans by the shapes of what it reads. All share one pool.

    Reduced precision applies to the first section, which holds the network. The others run as they are written.
    """

    def __init__(self, *arguments: Any) -> None:
        self._sections = sections_of(arguments[0])
        self._models: dict[tuple[Any, ...], Model] = {}
        super().__init__(*arguments)
        self._first()

    def plan(self, inputs: Any = None, *, measure: bool = False) -> Report:
        """That of the first section. The nodes after it are listed, since their shapes are known only in a run."""
        first = self._first()
        report = (
            first.plan(inputs, measure=measure) if first else Report((), (), tuple(sorted(self._enabled)), 0, False)
        )
        later = [
            (node.name, "runs on the host" if each.is_on_host else "planned in a run, since its shapes depend on data")
            for each in self._sections
            for node in (each.graph.nodes if each.level else ())
        ]
        return dataclasses.replace(report, removed=(*report.removed, *later))

    def specialize(self, inputs: Any = None, *, tuning_seconds: float | None = 0) -> None:
        if first := self._first():
            first.specialize(inputs, tuning_seconds=tuning_seconds)

    def _prepare_for(self, largest: Mapping[str, Layout], has_bounds: bool) -> bool:
        first = self._first()
        return first is not None and first._is_preallocated

    def _first(self) -> Model | None:
        """It takes all of the graph's inputs."""
        if self._sections[0].level:
            return None
        if () not in self._models:
            graph = self._sections[0].graph.copy()
            graph.inputs, graph.optional_inputs = self.graph.inputs, self.graph.optional_inputs
            self._models[()] = Model(graph, self.backend, *self._options)
            self.pool = self._models[()].pool
        return self._models[()]

    def _run(self, tensors: Mapping[str, BaseTensor], dump: Dump | None, replace: Replacements | None) -> Tensors:
        layouts = {name: tensor.layout for name, tensor in tensors.items()}
        signature.check_layouts(self.graph, layouts, self._largest, self._precision)
        taps = None if dump is None and replace is None else Taps(self.graph, dump, replace)

        def run(model: Model, given: Mapping[str, BaseTensor]) -> Tensors:
            if taps is None:
                return model._run(given, None, None)
            with self.pool.lock:
                executable = model._build(given, self._enabled, taps)
                return executable.run(self._resident(given), taps.write if dump else None)

        first = self._first()
        known = dict(tensors) | (run(first, tensors) if first else {})
        for section in self._sections[first is not None :]:
            given = {name: self._as_declared(name, known[name]) for name in section.reads if name in known}
            if section.is_on_host:
                known |= self._run_on_host(section, given, taps)
            else:
                known |= run(self._later(section, given), given)
        return {name: self.backend.resident(known[output.source]) for name, output in self.graph.outputs.items()}

    def _as_declared(self, name: str, tensor: BaseTensor) -> Any:
        """An f32 input may be given in the narrow type."""
        declared = signature.accepted(self.graph).get(name)
        is_narrow = declared is not None and declared.held_dtype != tensor.dtype
        return self.backend.reorder(tensor, dtype="f32") if is_narrow else tensor

    def _later(self, section: Section, given: Tensors) -> Model:
        dtypes = {name: tensor.dtype for name, tensor in given.items()}
        if (key := (section.level, *dtypes.items())) not in self._models:
            graph = section.graph.copy()
            graph.inputs = {name: Input(dtype, None) for name, dtype in dtypes.items()}
            optimize, disable, accumulate, *_ = self._options
            model = Model(graph, self.backend, optimize, disable, accumulate, None, None)
            model.pool = self.pool
            self._models[key] = model
        return self._models[key]

    def _run_on_host(self, section: Section, given: Tensors, taps: Taps | None) -> Tensors:
        ops = Tracer(given, self._accumulate)
        with ieee_arithmetic():
            trace = resolve(section.graph, ops, taps.hook if taps else None)
            results = {name: ops.known(value) for name, value in trace.outputs.items()}
            if trace.evidence:
                trace.evidence.judge(results.pop(trace.evidence.output))
            for step in trace.steps:
                if taps and isinstance(step.op, Tap):
                    taps.write(step.name, step.op.port, Tensor.from_array(ops.known(step.inputs[0])))
        return {name: Tensor.from_array(array) for name, array in results.items()}
