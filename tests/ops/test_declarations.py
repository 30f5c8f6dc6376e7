"""An op says what its operands and outputs are, and the lists of ops follow."""

import inspect
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import samebits
from opspec import Ops, functions
from opspec.op import INTERFACES, OP_TYPES, Op, Result
from samebits.lowering.resolve import resolve
from samebits.lowering.tracer import Tracer

NAMES = [name for name in vars(Ops) if not name.startswith("_")]


@pytest.mark.parametrize("name", NAMES)
def test_each_declared_operand_is_an_argument_of_the_function(name):
    interface = INTERFACES[name]
    assert (
        set(interface.host_inputs) <= set(interface.operands) <= set(inspect.signature(getattr(Ops, name)).parameters)
    )


def test_type_checkers_see_every_op():
    assert re.findall(r"(\w+) = _bound\.\1\n", Path(functions.__file__).read_text()) == NAMES


@pytest.fixture
def attend(monkeypatch):
    """An op whose tensor is called as TopK's number is, and whose number is called as conv's tensor is."""

    @dataclass(frozen=True)
    class Attend(Op):
        name = "attend"
        input_names = ("q", "k")
        output_names = ("y", "scores")
        cost_class = "compute"
        bias: int

        def results(self, inputs):
            return tuple(Result(x.shape, x.dtype) for x in inputs)

    monkeypatch.setattr(Ops, "attend", lambda backend, q, k, bias: backend.call(Attend, (bias,), (q, k)), raising=False)
    yield
    del OP_TYPES["attend"], INTERFACES["attend"]


def test_a_graph_takes_operands_and_outputs_from_the_op(attend):
    graph = samebits.Graph()
    q, k = graph.input("q", (2, 3)), graph.input("k", (5, 3))
    _, scores = graph.attend(q, k, bias=graph.shape(k, 0, 1))
    graph.output("y", scores)
    given = {"q": np.zeros((2, 3), np.float32), "k": np.zeros((5, 3), np.float32)}
    tracer = Tracer({name: samebits.backend("cpu").tensor(x) for name, x in given.items()})
    (step,) = resolve(graph, tracer).steps
    assert step.inputs == list(tracer.trace.inputs.values())
    assert (step.op.bias, step.is_compute_bound, tracer.consulted) == ([5], True, set())
    assert [y.shape for y in step.outputs] == [(2, 3), (5, 3)]
