"""A kernel starts early only if nothing in flight can be writing what it reads before its wait."""

from dataclasses import replace

import numpy as np
import pytest

import gpu
from gpu.drivers.ptx import with_dependent_launch
from gpu.runtime.choice import Choice
from gpu.runtime.launch import Input, Output, Packed
from gpu.runtime.plan import GpuPlan
from gpu.runtime.recording import Later, Recording
from gpu.runtime.tensor import DeviceTensor

X = np.random.default_rng(0).standard_normal((2, 8, 4, 4), np.float32)
STREAM = 10


@pytest.fixture
def ops(cupy):
    ops = gpu.on("cuda:0")
    ops.device.driver.has_early_start = True
    return ops


def reading_early(ops, is_packed=False):
    """A softmax that claims to read its input before the wait, or a packed form of it."""
    with gpu.trace() as plans:
        ops.softmax(X)
    (launch,) = plans[0].launches
    arguments = list(launch.arguments)
    position = next(n for n, each in enumerate(arguments) if isinstance(each, Input))
    assert any(isinstance(each, Output) for each in arguments)
    if is_packed:
        arguments[position] = Packed(0, ("softmax",), X.nbytes, [launch])
    launches = [replace(launch, arguments=arguments, reads_early=(position,))]
    return GpuPlan(ops.device, plans[0].problem, Choice("early", launches, {}))


def starts(cupy, run):
    cupy.api.started_early.clear()
    run()
    return cupy.api.started_early


@pytest.mark.parametrize(
    ("is_prepared", "is_packed", "first", "later"),
    [
        (True, False, [False], [True]),
        (False, False, [False], [False]),
        (True, True, [True, False], [True]),
        (False, True, [True, False], [True, False]),
    ],
)
def test_only_constants_are_read_early_and_not_at_first(cupy, ops, is_prepared, is_packed, first, later):
    plan, x = reading_early(ops, is_packed), (ops.prepare if is_prepared else ops.to_device)(X)
    assert starts(cupy, lambda: plan.results([x])) == first
    assert starts(cupy, lambda: plan.results([x])) == later


def test_recycled_memory_is_no_constant(cupy, ops):
    plan, x = reading_early(ops), ops.prepare(X)
    y, address = plan.results([x]), x.buffer.int_ptr
    del x
    x = ops.softmax(y)
    assert x.buffer.int_ptr == address
    assert starts(cupy, lambda: plan.results([x])) == [False]


def test_a_captured_launch_settles_nothing(cupy, ops):
    plan, x = reading_early(ops), ops.prepare(X)
    with cupy.on_stream(STREAM):
        with cupy.api.capturing(STREAM):
            assert starts(cupy, lambda: [plan.results([x]) for _ in range(2)]) == [False, False]
        assert starts(cupy, lambda: [plan.results([x]) for _ in range(2)]) == [False, True]
        with cupy.api.capturing(STREAM):
            assert starts(cupy, lambda: plan.results([x])) == [True]


def test_a_graph_loses_its_early_edge_with_the_constant(cupy, ops):
    constant, variable, recording = ops.prepare(X), ops.to_device(X), Recording(ops.device)
    y = reading_early(ops).results([constant])
    for _ in range(2):
        recording.add(reading_early(ops), [DeviceTensor(y.layout, Later("x"), ops.device)], [y], None)
    recording.run({"x": constant.buffer}, ["x"])
    assert starts(cupy, lambda: recording.run({}, [])) == [True]
    assert starts(cupy, lambda: recording.run({"x": variable.buffer}, ["x"])) == [False]


def test_every_kernel_waits_once():
    plain = b".entry a(\n.param .u64 x\n)\n.reqntid 32, 1, 1\n{\nld.global.u32 %r1, [%rd1];\n}\n"
    marked = b".entry b()\n{\nld.global.u32 %r1, [%rd1];\n//dependent griddepcontrol.wait;\nret;\n}\n"
    _, a, b, c = with_dependent_launch(plain + marked + plain).split(b".entry")
    assert a == c and a.count(b"griddepcontrol.wait") == b.count(b"\ngriddepcontrol.wait") == 1
    assert a.index(b"griddepcontrol.wait") < a.index(b"launch_dependents") < a.index(b"ld.global")
    assert b.index(b"ld.global") < b.index(b"griddepcontrol.wait") and b.count(b"griddepcontrol.wait") == 1
