"""A graph on a backend. Each set of input shapes is traced, optimised and planned once, and then replayed."""

import copy
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from cachetools import LRUCache

from gpu.runtime.tuning import checked_seconds
from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.ieee import ieee_arithmetic
from layouts.tensor import BaseTensor
from opspec import Ops
from opspec.checks import flag, one_of
from opspec.ops.matmul import PRODUCT_MODES
from samebits.ir import signature
from samebits.ir.graph import Graph
from samebits.ir.steps import Joined
from samebits.lowering.precision import PRECISIONS, refuse_overflow
from samebits.lowering.resolve import resolve
from samebits.lowering.tracer import Tracer, ValuesNeeded
from samebits.passes import SWITCHES, run_passes
from samebits.runtime import backends
from samebits.runtime.executable import Constants, Executable
from samebits.runtime.pickling import LoadedAgain
from samebits.runtime.pool import Pool
from samebits.runtime.report import Report, report
from samebits.runtime.taps import Dump, Replacements, Taps
from samebits.runtime.targets import target_of

SHAPES_KEPT = 32

Given = Mapping[str, BaseTensor | Layout]


class Model(LoadedAgain):
    """Make one with `samebits.load`. It can be pickled, and run from any thread; runs take turns."""

    def __init__(
        self,
        graph: Graph,
        backend: str | Ops,
        optimize: bool,
        disable: str | Collection[str],
        accumulate: str,
        precision: str | None,
        bounds: signature.Bounds | None,
    ) -> None:
        if not graph.outputs:
            raise ArgumentError("the graph has no outputs; mark one with graph.output(name, tensor)")
        off = [one_of(name, SWITCHES, "disable") for name in signature.one_or_more(disable, str, "disable", "names")]
        self._enabled = frozenset(SWITCHES).difference(off) if flag(optimize, "optimize") else frozenset[str]()
        self._accumulate = one_of(accumulate, PRODUCT_MODES, "accumulate")
        self._precision = None if precision is None else one_of(precision, PRECISIONS, "precision")
        self.graph, self.backend = graph.copy(), backends.backend(backend)
        self._target = target_of(self.backend)
        self._backend_choice, self._options = backend, (optimize, off, accumulate, precision, copy.deepcopy(bounds))
        self._on_other_devices: dict[Ops, Model] = {}
        self.pool = Pool(self._target, reuses="pool" in self._enabled)
        self._constants = Constants(self._target)
        self._executables: LRUCache[Any, Executable] = LRUCache(SHAPES_KEPT)
        self._consulted: tuple[str, ...] = ()  # the inputs whose contents are part of a plan's key
        self._specialize_at = self._target.runs_before_specializing() if "specialize" in self._enabled else None
        largest = signature.largest_layouts(self.graph, bounds)
        self._largest = largest if bounds and largest else {}
        self._is_preallocated = largest is not None and self._prepare_for(largest, has_bounds=bool(bounds))

    def __repr__(self) -> str:
        return f"<Model on {self.backend.name}: {self.inputs} -> {self.outputs}>"

    @property
    def inputs(self) -> dict[str, str]:
        """Each input's dtype and shape, in words."""
        return {name: signature.described(declared) for name, declared in self.graph.inputs.items()}

    @property
    def outputs(self) -> list[str]:
        return list(self.graph.outputs)

    @property
    def precision(self) -> str | None:
        return self._precision

    def output_layouts(self, inputs: Mapping[str, Layout]) -> dict[str, Layout]:
        """What a run gives for inputs of these layouts. It builds no kernel, and raises if they do not fit."""
        with ieee_arithmetic():
            return {name: value.layout for name, value in resolve(self.graph, self._tracer(inputs)).outputs.items()}

    def run(self, inputs: Any, *, dump: Dump | None = None, replace: Replacements | None = None) -> dict[str, Any]:
        """Outputs by name: arrays, or device tensors without blocking if an input was on the device.

        PyTorch's CUDA tensors give PyTorch's, on its current stream.
        `replace` gives, by layer, dump files to read in place of its inputs.
        """
        inputs = signature.named(self.graph, inputs)
        ops = self._target.ops_for(inputs.values())
        if ops is not self.backend:
            if ops not in self._on_other_devices:
                self._on_other_devices[ops] = type(self)(self.graph, ops, *self._options)
            return self._on_other_devices[ops].run(inputs, dump=dump, replace=replace)
        with self._target.serving(inputs.values()) as deliver:
            tensors = self._tensors(inputs)
            outputs = self._run(tensors, dump, replace)
        if any(type(each) is self.backend.tensor_type is not Tensor for each in tensors.values()):
            return {name: deliver(each, self.graph.outputs[name].dtype == "bool") for name, each in outputs.items()}
        results = {name: self._on_host(name, each) for name, each in outputs.items()}
        if self._precision == "f16" and not replace:
            refuse_overflow(tensors.values(), results)
        return results

    def plan(self, inputs: Any = None, *, measure: bool = False) -> Report:
        """What a run does for these inputs. A tuple stands for an input of that shape; by default, the largest one."""
        given = self._given(inputs)
        with self.pool.lock:
            executable = self._executable(given)
            executable.swap_in()
            seconds = executable.measure(self._resident(_with_data(given))) if measure else {}
            return report(executable, self._target, self._enabled, self._is_preallocated, seconds, self._precision)

    def specialize(self, inputs: Any = None, *, tuning_seconds: float | None = 0) -> None:
        """Builds the kernels for these inputs with their sizes compiled in, and waits for that.

        `inputs` is as for `plan`, and `tuning_seconds` as the `seconds` of `gpu.tune`, which comes first.
        """
        tuning_seconds = checked_seconds(tuning_seconds, "tuning_seconds")
        if self._specialize_at is None:
            return
        given = self._given(inputs)
        with self.pool.lock:
            plans = self._executable(given).plans_with_constant_weights()
        is_outdated = self._target.tune(plans, tuning_seconds)  # other threads may run the model meanwhile
        with self.pool.lock:
            if is_outdated:
                kept, self._executables = self._executables, LRUCache(SHAPES_KEPT)  # as in `_executable`
                kept.pop(self._key(given), None)
                self._executables = kept
                if self._is_preallocated:
                    self._executable(given).allocate()
            self._executable(given).specialize()
        self._target.wait_for_specializing()

    def _loader(self) -> Callable[[], Self]:
        return partial(type(self), self.graph, self._backend_choice, *self._options)

    def _run(
        self, tensors: Mapping[str, BaseTensor], dump: Dump | None, replace: Replacements | None
    ) -> dict[str, BaseTensor]:
        with self.pool.lock:
            self._target.poll()
            taps = None if dump is None and replace is None else Taps(self.graph, dump, replace)
            executable = self._executable(tensors) if taps is None else self._build(tensors, self._enabled, taps)
            outputs = executable.run(self._resident(tensors), taps.write if taps and dump else None)
            if self._specialize_at is not None and executable.runs >= self._specialize_at:
                executable.specialize()
        return outputs

    def _tensors(self, inputs: Mapping[str, Any]) -> dict[str, BaseTensor]:
        declared = signature.fed(self.graph, inputs)
        return {name: signature.as_tensor(self.backend, inputs[name], name, declared[name]) for name in declared}

    def _resident(self, tensors: Mapping[str, BaseTensor]) -> dict[str, BaseTensor]:
        return {name: self.backend.resident(tensor) for name, tensor in tensors.items()}

    def _given(self, inputs: Any) -> Given:
        if inputs is None:
            largest = self._largest or signature.largest_layouts(self.graph, None)
            if largest is None:
                raise ArgumentError(f"the model has dynamic axes, so give a shape for each input: {self.inputs}")
            return largest
        inputs = signature.named(self.graph, inputs)
        return {
            name: signature.declared_layout(declared, inputs[name])
            if isinstance(inputs[name], tuple)
            else signature.as_tensor(self.backend, inputs[name], name, declared)
            for name, declared in signature.fed(self.graph, inputs).items()
        }

    def _on_host(self, name: str, tensor: BaseTensor) -> Any:
        if not tensor.layout.is_dense:
            return Tensor(tensor.layout, tensor.raw())
        array = tensor.raw().reshape(tensor.shape)
        return array.view(np.bool_) if self.graph.outputs[name].dtype == "bool" else array

    def _key(self, given: Given) -> tuple[Any, ...]:
        layouts = [each if isinstance(each, Layout) else each.layout for each in given.values()]
        read = (given[name] for name in self._consulted if name in given)
        return (*given, *layouts, *(None if isinstance(each, Layout) else np.asarray(each).tobytes() for each in read))

    def _executable(self, given: Given) -> Executable:
        executable = self._executables.get(self._key(given))
        if executable is None:
            executable = self._build(given, self._enabled)
            # An insertion that Ctrl-C cuts short would corrupt the cache, so the cache is set aside meanwhile.
            kept, self._executables = self._executables, LRUCache(SHAPES_KEPT)
            kept[self._key(given)] = executable
            self._executables = kept
        return executable

    def _tracer(self, given: Given) -> Tracer:
        tracer = Tracer(given, self._accumulate, self._precision)
        layouts = {name: value.layout for name, value in tracer.trace.inputs.items()}
        signature.check_layouts(self.graph, layouts, self._largest, self._precision)
        return tracer

    def _build(self, given: Given, enabled: Collection[str], taps: Taps | None = None) -> Executable:
        tracer = self._tracer(given)
        with ieee_arithmetic():
            trace = resolve(self.graph, tracer, taps.hook if taps else None)
            run_passes(trace, self._target, enabled)
        if taps:
            taps.add_surviving(trace)
        if not tracer.consulted.issubset(self._consulted):
            self._consulted = tuple(tracer.consulted.union(self._consulted))
            self._executables = LRUCache(SHAPES_KEPT)
        return Executable(trace, self._target, self.pool, self._constants)

    def _prepare_for(self, largest: Mapping[str, Layout], has_bounds: bool) -> bool:
        """Finds the faults of a graph at these shapes now, and allocates for them if that is switched on."""
        try:
            if "preallocate" not in self._enabled:
                with ieee_arithmetic():
                    resolve(self.graph, self._tracer(largest))
                return False
            executable = self._executable(largest)
            executable.allocate()
            if has_bounds and any(isinstance(step.op, Joined) for step in executable.trace.steps):
                # At some smaller shape a concat may have to copy, and then its inputs need buffers of their own.
                self._build(largest, self._enabled - {"concat"}).allocate()
        except ValuesNeeded:
            return False
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"at the upper bounds, {error}" if has_bounds else str(error)) from None
        return True


def _with_data(given: Given) -> dict[str, BaseTensor]:
    """Some hardware runs faster on zeros, so an input that is only a shape is timed on small random numbers."""

    def drawn(layout: Layout) -> Tensor:
        tensor = Tensor.zeros(layout.shape, layout.dtype, layout.format, layout.padding)
        tensor.buffer[...] = np.random.default_rng(0).random(layout.size, np.float32) * 2
        return tensor

    return {name: drawn(each) if isinstance(each, Layout) else each for name, each in given.items()}
