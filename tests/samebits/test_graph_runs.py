"""The executor: inputs, outputs, memory, specialized kernels and dumps."""

import contextlib
import itertools
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import gpu
import refimpl
import samebits
from benchmarks.unet import Unet
from gpu.runtime import specialize
from gpu.runtime.choice import launches_of, variants_of
from gpu.runtime.launch import Declined
from gpu.runtime.source import KERNEL_FILES
from layouts import ArgumentError, ArgumentTypeError, Tensor
from layouts.dumps import parse_dump_name, read_dump, write_dump
from opspec import Affine, Relu
from opspec.compressed import CompressedWeights
from opspec.op import OP_TYPES
from samebits.runtime.model import SHAPES_KEPT
from tests.graph_helpers import graph_of, normal, plans_on_and_off
from validation.cases.dice import Dice
from validation.checks.variants import families_of


def chain(g, x):
    for number in range(4):
        x = g.mvn(x, 1, name=f"norm{number}")
    return g.reorder(x, post=Relu(), name="relu")


def product(g, x):
    return g.matmul(x, normal(24, 8))


CHAIN = graph_of(chain, ("rows", 64))
PRODUCT = graph_of(product, ("rows", 24))


def test_device_inputs_give_device_outputs_that_later_runs_leave_alone():
    model, inputs = samebits.load(CHAIN, "gpu"), [normal(5, 64, seed=seed) for seed in range(3)]
    results = [model.run({"x": gpu.to_device(x)})["y"] for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        assert isinstance(result, gpu.DeviceTensor)
        assert np.asarray(result).tobytes() == samebits.load(CHAIN, "cpu").run(x)["y"].tobytes()


def test_a_repeat_run_plans_nothing(ops, monkeypatch):
    model, x = samebits.load(CHAIN, ops), normal(5, 64)
    first = model.run(x)["y"]
    monkeypatch.setattr(type(ops), "plan", None)
    assert model.run(x)["y"].tobytes() == first.tobytes()


def test_outputs_never_share_memory_with_inputs_constants_or_each_other():
    graph = samebits.Graph()
    x, ones = graph.input("x", (2, 3)), np.ones(3, np.float32)
    y = graph.reorder(x, post=Relu())
    for name, symbol in {"x": x, "flat": graph.reshape(x, [-1]), "c": graph.constant(ones), "y": y, "again": y}.items():
        graph.output(name, symbol)
    ones[:] = 7
    model, given = samebits.load(graph, "cpu"), normal(2, 3)
    arrays = [given, *model.run(given).values(), *model.run(given).values()]
    assert not any(np.shares_memory(a, b) for number, a in enumerate(arrays) for b in arrays[:number])
    assert model.run(given)["c"].tolist() == [1, 1, 1]


def test_an_empty_batch_runs(ops):
    assert samebits.load(CHAIN, ops).run(np.zeros((0, 64), np.float32))["y"].shape == (0, 64)


def test_threads_share_a_model(ops):
    model, inputs = samebits.load(CHAIN, ops), [normal(1 + seed % 5, 64, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(model.run, inputs))
    assert all(model.run(x)["y"].tobytes() == y["y"].tobytes() for x, y in zip(inputs, results, strict=True))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, ArgumentError, r"'x' is missing. The model takes x: f32 \[rows, 64\]"),
        ({"x": normal(1, 64), "z": 1}, ArgumentError, "no input 'z'"),
        (
            {"x": normal(1, 64, dtype="f2")},
            ArgumentTypeError,
            "'x', which node 'norm0' reads, is f16; convert it to f32",
        ),
        ({"x": np.zeros((1, 64))}, ArgumentTypeError, "input 'x'.*float64"),
        ({"x": normal(1, 63)}, ArgumentError, r"node 'norm0' reads, has shape \[1, 63\]"),
        ({"x": normal(64)}, ArgumentError, r"has shape \[64\]"),
    ],
)
def test_bad_inputs_are_refused(ops, inputs, error, message):
    with pytest.raises(error, match=message):
        samebits.load(CHAIN, ops).run(inputs)


def test_a_bad_shape_names_the_node_and_the_next_run_is_right(ops):
    def build(g, x):
        return g.concat([g.resample(g.resample(x, scales=[0.5]), scales=[2]), x], 0, name="join")

    model, x = samebits.load(graph_of(build, (1, None)), ops), normal(1, 8)
    model.run(normal(1, 8, seed=1))
    with pytest.raises(ArgumentError, match=r"node 'join'.*\[1, 6\].*\[1, 7\]"):
        model.run(normal(1, 7))
    assert model.run(x)["y"].tolist() == [np.repeat(x[0, ::2], 2).tolist(), x[0].tolist()]


def test_the_builder_refuses_mistakes():
    graph = samebits.Graph()
    x = graph.input("x", (2, 3))
    with pytest.raises(ArgumentError, match="no outputs"):
        samebits.load(graph, "cpu")
    with pytest.raises(ArgumentTypeError, match="mvn: missing"):
        graph.mvn(x)
    with pytest.raises(ArgumentTypeError, match="of this graph"):
        samebits.Graph().mvn(x, 1)
    graph.output("y", graph.mvn(x, 5, name="norm"))
    with pytest.raises(ArgumentError, match="a name of its own"):
        graph.mvn(x, 1, name="norm")
    with pytest.raises(ArgumentError, match=r"node 'norm'.*out of range"):
        samebits.load(graph, "cpu")
    with pytest.raises(ArgumentError, match="disable must be one of"):
        samebits.load(CHAIN, "cpu", disable=["fuse"])


def test_a_default_name_avoids_those_that_were_given():
    graph = graph_of(lambda g, x: g.mvn(g.mvn(x, 1, name="mvn_1"), 1), (2, 3))
    assert [node.name for node in graph.nodes] == ["mvn_1", "mvn_2"]


def test_a_bool_array_is_an_operand_as_in_a_direct_call():
    graph = graph_of(lambda g, x: g.elementwise("where(x0, x1, 0.0)", np.array([True, False]), x), (2,))
    assert samebits.load(graph, "cpu").run(np.float32([3, 4]))["y"].tolist() == [3, 0]


def test_an_moe_block_with_compressed_weights_is_a_node():
    random, x = np.random.default_rng(0), normal(3, 32)
    gate_up, down = (
        CompressedWeights(random.integers(0, 256, (4, n, 32), np.uint8), normal(4, n, 1) / 99, code_type="u8")
        for n in (64, 32)
    )
    operands = normal(4, 32), gate_up, down
    model = samebits.load(graph_of(lambda g, x: g.moe(x, *operands, top_k=2), ("tokens", 32)), "cpu")
    for tokens in (x, x[:1]):
        assert model.run(tokens)["y"].tobytes() == refimpl.moe(tokens, *operands, top_k=2).tobytes()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda model: samebits.Dump(3),
        lambda model: samebits.Dump("folder", [1]),
        lambda model: model.run(normal(1, 64), dump="folder"),
        lambda model: model.run(normal(1, 64), replace="norm0_src0.txt"),
        lambda model: model.run(normal(1, 64), replace={"norm0": normal(1, 64)}),
        lambda model: samebits.Graph().input("x", "abc"),
        lambda model: samebits.load(b"bytes"),
    ],
)
def test_arguments_of_the_wrong_type_are_refused(mistake):
    with pytest.raises(ArgumentTypeError):
        mistake(samebits.load(CHAIN, "cpu"))


def test_equal_codes_with_other_scales_are_packed_apart():
    ops, graph, x = gpu.on(variants={"matmul": "tensor_decode"}), samebits.Graph(), normal(4, 128, dtype="f2")
    source, codes = graph.input("x", x.shape, "f16"), np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    for seed, name in enumerate("ab"):
        weights = CompressedWeights(codes, normal(64, 1, dtype="f2", seed=seed))
        graph.output(name, graph.matmul(source, weights, transpose_b=True))
    results = [samebits.load(graph, each, accumulate="hopper").run(x) for each in (ops, "cpu")]
    assert all(results[0][name].tobytes() == results[1][name].tobytes() for name in "ab")


def test_the_pool_reuses_buffers_by_lifetime(ops):
    on, off = plans_on_and_off(CHAIN, ops, normal(16, 64), "pool")
    assert (on.pool_bytes, off.pool_bytes) == (2 * 4096, 3 * 4096)


def test_scratch_comes_from_the_pool_and_shows_in_its_table():
    model, x = samebits.load(graph_of(chain, (1, 20_000)), "gpu"), normal(1, 20_000)
    expected = model.run(x)["y"]
    model.pool.fill(0xFF)
    assert model.run(x)["y"].tobytes() == expected.tobytes()
    assert all(row.scratch_bytes for row in model.plan().rows)
    assert "norm2 (scratch 0)" in str(model.pool)


def test_a_thousand_changing_shapes_hold_bounded_memory(ops):
    model = samebits.load(CHAIN, ops)
    for rows in np.random.default_rng(0).integers(1, 120, 1000):
        model.run(np.ones((rows, 64), np.float32))
    assert model.pool.nbytes <= 2 * 120 * 64 * 4
    assert len(model._executables) == SHAPES_KEPT


def test_an_outgrown_buffer_is_released():
    model = samebits.load(CHAIN, "cpu")
    small = model.run(normal(2, 64))["y"]
    buffer = weakref.ref(model.pool._slots[0].buffer)
    model.run(normal(50, 64))
    assert buffer() is None
    assert model.run(normal(2, 64))["y"].tobytes() == small.tobytes()


def test_a_release_waits_for_the_run_in_hand(monkeypatch):
    model, x = samebits.load(CHAIN, "cpu"), normal(2, 64)
    provide, releases = model.pool.provide, []
    with ThreadPoolExecutor(1) as thread:

        def provide_and_release(*arguments):
            provide(*arguments)
            releases.append(thread.submit(model.pool.release))
            assert not wait(releases, 0.05).done

        monkeypatch.setattr(model.pool, "provide", provide_and_release)
        assert model.run(x)["y"].tobytes() == samebits.load(CHAIN, "cpu").run(x)["y"].tobytes()
    assert (len(releases), model.pool.nbytes) == (1, 0)


def test_with_bounds_memory_is_allocated_once(ops):
    model, lazy = (samebits.load(CHAIN, ops, bounds={"rows": 40}, disable=off) for off in ((), "preallocate"))
    allocations = model.pool.allocations
    assert (model.pool.nbytes, lazy.pool.nbytes) == (2 * 40 * 64 * 4, 0)
    for rows in (3, 40, 1, 17):
        assert model.run(normal(rows, 64))["y"].tobytes() == lazy.run(normal(rows, 64))["y"].tobytes()
    assert model.pool.allocations == allocations
    assert "allocated at build time" in str(model.plan())
    with pytest.raises(ArgumentError, match=r"past its bounds \[40, 64\]"):
        model.run(normal(41, 64))
    with pytest.raises(ArgumentError, match="no axis or input 'row'"):
        samebits.load(CHAIN, ops, bounds={"row": 40})


def test_a_bounded_unet_allocates_nothing_more():
    model = samebits.load(Unet((8, 16), 1, 2).in_onnx("u8"), "cpu", bounds={"image": (2, 1, 8, 8, 8)})
    allocations = model.pool.allocations
    for shape in ((1, 1, 2, 2, 2), (2, 1, 8, 8, 8), (1, 1, 8, 2, 6)):
        model.run(normal(*shape))
    assert model.pool.allocations == allocations


def test_a_shape_that_keeps_coming_gets_its_own_kernel_with_the_same_bits():
    x = normal(5, 24)
    expected = samebits.load(PRODUCT, "cpu").run(x)["y"].tobytes()
    for disable in ("specialize", ()):
        model = samebits.load(PRODUCT, "gpu", disable=disable)
        assert model.run(x)["y"].tobytes() == expected
        assert not model.plan(x).rows[0].is_specialized
        assert all(model.run(x)["y"].tobytes() == expected for _ in range(25))
        specialize.builder.wait()
        assert model.run(x)["y"].tobytes() == expected
        assert ("(specialized)" in str(model.plan(x))) == (not disable)


@pytest.mark.parametrize("op", [name for name, op in OP_TYPES.items() if op.cost_class == "compute"])
def test_every_kernel_of_a_dot_product_can_be_specialized(op):
    traits, kernels = gpu.backend.device.traits, set()
    for number, family in enumerate(families_of(op, 0)):
        problems = [family(Dice(0, op, number, case)).problem for case in range(4)]
        for problem, variant in itertools.product(problems, variants_of(op)):
            with contextlib.suppress(Declined):
                for launch in launches_of(variant, problem, traits) if problem.output.count else ():
                    if KERNEL_FILES[launch.program.file].parent.name in (
                        "conv",
                        "gemm",
                        op,
                    ):  # not the check of offsets
                        assert specialize.specialized(launch) is not launch, launch.kernel
                        kernels.add(launch.kernel)
    assert len(kernels) > 1


def test_a_specialized_convolution_has_the_same_bits():
    graph, x = graph_of(lambda g, x: g.conv(x, normal(16, 16, 3, 3), pads=1), (1, 16, 9, 9)), normal(1, 16, 9, 9)
    model = samebits.load(graph, "gpu")
    model.specialize()
    assert model.run(x)["y"].tobytes() == samebits.load(graph, "cpu").run(x)["y"].tobytes()
    assert [row.op for row in model.plan().rows if row.is_specialized] == ["conv"]


def test_specialized_programs_are_bounded(monkeypatch):
    monkeypatch.setattr(specialize.builder, "_kept", specialize._KeptPrograms(1))
    model, programs = samebits.load(PRODUCT, "gpu"), gpu.backend.device.programs
    model.specialize((5, 24))
    count = len(programs)
    model.specialize((6, 24))
    assert (len(specialize.builder), len(programs)) == (1, count)
    assert model.run(normal(5, 24))["y"].tobytes() == samebits.load(PRODUCT, "cpu").run(normal(5, 24))["y"].tobytes()


def test_exit_is_clean_while_kernels_are_being_built():
    script = (
        "import numpy as np, samebits\n"
        "g = samebits.Graph(); g.output('y', g.matmul(g.input('x', (None, 24)), np.ones((24, 8), 'f4')))\n"
        "model = samebits.load(g, 'gpu')\n"
        "for rows in (1, 2, 3): [model.run(np.ones((rows, 24), 'f4')) for _ in range(20)]\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, cwd=Path(__file__).parents[2], timeout=200
    )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("text", [False, True])
def test_chosen_layers_are_dumped_even_if_they_would_fuse(ops, tmp_path, text):
    model, x = samebits.load(CHAIN, ops), normal(3, 64)
    y = model.run(x, dump=samebits.Dump(tmp_path, ["norm[03]", "relu"], text))["y"]
    dumps = {parse_dump_name(path)[:2]: np.asarray(read_dump(path)) for path in tmp_path.glob("*__*")}
    assert set(dumps) == {(layer, port) for layer in ("norm0", "norm3", "relu") for port in ("src0", "dst0")}
    assert y.tobytes() == model.run(x)["y"].tobytes()
    for found, expected in (
        (dumps["norm0", "src0"], x),
        (dumps["relu", "dst0"], y),
        (dumps["norm3", "dst0"].clip(0), y),
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * text)


def test_a_dump_of_everything_keeps_the_plan_and_the_folder(tmp_path):
    graph = graph_of(lambda g, x: g.reorder(g.mvn(x, 1), post=Affine(2), name="../../up"), (2, 8))
    samebits.load(graph, "cpu").run(normal(2, 8), dump=samebits.Dump(tmp_path / "a" / "b"))
    (path,) = tmp_path.rglob("*.bin")
    assert (path.parent, parse_dump_name(path).layer) == (tmp_path / "a" / "b", "../../up")


def test_a_dump_is_loaded_in_place_of_an_input(ops, tmp_path):
    model, x, other = samebits.load(CHAIN, ops), normal(3, 64), normal(3, 64, seed=1)
    expected = model.run(other, dump=samebits.Dump(tmp_path, "norm2"))["y"]
    (path,) = tmp_path.glob("norm2_src0*")
    assert model.run(x, replace={"norm2": path})["y"].tobytes() == expected.tobytes()
    assert model.run(x)["y"].tobytes() != expected.tobytes()
    with pytest.raises(ArgumentError, match=r"node 'norm2'.*holds f32 \[2, 64\]"):
        model.run(x, replace={"norm2": write_dump(tmp_path, "other", "src0", Tensor.zeros((2, 64)))})
    with pytest.raises(ArgumentError, match="no layer matches 'conv"):
        model.run(x, dump=samebits.Dump(tmp_path, "conv*"))


def test_a_quantized_layer_dumps_and_reloads_its_codes(tmp_path):
    model, x = samebits.load(Unet((8,), 1, 2).in_onnx("u8"), "cpu"), normal(1, 1, 4, 4, 4)
    expected = model.run(x, dump=samebits.Dump(tmp_path, "down0.conv1"))["logits"]
    assert expected.tobytes() == model.run(x)["logits"].tobytes()
    paths = list(tmp_path.glob("*_src*.bin"))
    assert sorted(read_dump(path).dtype for path in paths) == ["i32", "i8", "u8"]
    assert model.run(-x, replace={"down0.conv1": paths})["logits"].tobytes() == expected.tobytes()


def test_the_layers_behind_a_replaced_input_run_on_the_backend(tmp_path, monkeypatch):
    graph, x = graph_of(lambda g, x: g.mvn(g.reshape(x, (2, 32), name="fold"), 1), (1, 64)), normal(1, 64)
    model = samebits.load(graph, "cpu")
    expected = model.run(x, dump=samebits.Dump(tmp_path, "fold"))["y"]
    monkeypatch.setattr("samebits.passes.constants.evaluate", None)
    assert model.run(-x, replace={"fold": next(tmp_path.glob("*_src0*"))})["y"].tobytes() == expected.tobytes()
