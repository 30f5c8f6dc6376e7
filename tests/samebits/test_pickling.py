"""A pickled model gives the same bits in another process, and loads only when it is used."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gpu
import samebits
from layouts import ArgumentError
from opspec import Relu
from samebits.runtime import backends
from tests.graph_helpers import graph_of, normal
from tests.samebits.test_sized_by_data import filtering

ROOT = Path(__file__).parents[2]
X = normal(8, 4)


def product(weights):
    return graph_of(lambda g, x: g.node(lambda ops, y: ops.reorder(y, post=Relu()), g.matmul(x, weights)), (None, 4))


def again(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("source", [product(normal(4, 4)), filtering()], ids=["closures", "sections"])
def test_a_model_that_has_run_keeps_its_bits_and_its_options(source, ops):
    model = samebits.load(source, ops, disable="fusion")
    expected = model.run(X)["y"]
    copy = again(again(model))
    assert copy.run(X)["y"].tobytes() == again(copy).run(X)["y"].tobytes() == expected.tobytes()
    assert (type(copy), copy.backend.name, copy.plan(X).enabled) == (type(model), ops.name, model.plan(X).enabled)


@pytest.mark.parametrize("path", ["examples/brain_unet_int8.onnx", "tests/data/openvino/tiny_int8.xml"])
def test_a_file_s_weights_travel_with_the_model(path):
    model = samebits.load(ROOT / path, "cpu", optimize=False)
    digests = [[each.digest for each in one.graph.constants.values()] for one in (model, again(model))]
    assert digests[0] == digests[1] != []


def test_a_pool_of_processes():
    model, inputs = samebits.load(filtering(), "cpu"), [normal(8, 4, seed=seed) for seed in range(2)]
    expected = [model.run(x)["y"].tobytes() for x in inputs]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert [each["y"].tobytes() for each in pool.map(model.run, inputs)] == expected


def test_the_backend_is_chosen_once_at_the_first_use(monkeypatch):
    pickled, asked, backend = pickle.dumps(samebits.load(product(normal(4, 4)), "auto")), [], backends.backend
    monkeypatch.setattr(backends, "backend", lambda name: asked.append(name) or backend("cpu"))
    model = pickle.loads(pickled)
    assert not hasattr(model, "__dask_graph__")
    assert asked == []
    with ThreadPoolExecutor(4) as threads:
        assert len({each["y"].tobytes() for each in threads.map(model.run, [X] * 4)}) == 1
    assert asked == ["auto"]
    assert not hasattr(model, "no_such_attribute")


def test_a_chosen_device_and_its_variants_are_kept():
    backend = gpu.on(gpu.backend.device, variants={"reorder": "general"})
    copy = again(samebits.load(graph_of(lambda g, x: g.reorder(x, dtype="f16"), (8, 4)), backend))
    assert copy.backend.device.name == backend.device.name
    assert copy.plan().rows[0].variant == "general"


def test_weights_are_pickled_once_and_in_place():
    model, buffers = samebits.load(product(np.ones((4, 50_000), np.float32)), "cpu"), []
    model.run(X)
    assert len(pickle.dumps(model, 5, buffer_callback=buffers.append)) < 20_000
    assert sum(each.raw().nbytes for each in buffers) == 800_000


def test_another_version_refuses_the_pickle(monkeypatch):
    model = again(samebits.load(filtering(), "cpu"))
    monkeypatch.setattr(samebits, "__version__", "9.9")
    with pytest.raises(ArgumentError, match=r"was pickled by samebits .* but this is samebits 9\.9"):
        model.run(X)
