"""PyTorch's and CuPy's arrays, streams and graphs, on a real GPU."""

import gc
import time

import numpy as np
import pytest
import torch

import gpu
import refimpl
import samebits
from gpu.drivers.cuda.order import Order
from layouts import ArgumentError, ArgumentTypeError
from opspec import Relu

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((2, 16, 12, 12), np.float32), RANDOM.standard_normal((16, 16, 3, 3), np.float32)


def same(result, expected):
    result = result.cpu() if isinstance(result, torch.Tensor) else result
    return refimpl.reorder(result, "plain").raw().tobytes() == np.ascontiguousarray(expected).tobytes()


def on_gpu(array):
    return torch.from_numpy(array).cuda()


def keep_busy():
    """Holds up the current stream for far longer than the host takes to go on."""
    torch.cuda._sleep(200_000_000)


def network():
    graph = samebits.Graph()
    x = graph.input("x", ("batch", 16, "height", "width"))
    graph.output("y", graph.mvn(graph.conv(graph.conv(x, W, pads=1, post=[Relu()]), W, pads=1), (2, 3)))
    return graph


def test_cuda_is_chosen_and_opencl_still_works():
    assert gpu.backend.device.driver.name == "CUDA"
    ops = gpu.on("opencl:gpu")
    assert ops.device.driver.name == "OpenCL"
    assert same(ops.conv(X, W), gpu.conv(X, W))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int64])
def test_torch_in_gives_torch_out(dtype):
    x = (on_gpu(X) * 9).to(dtype)
    assert gpu.to_device(x).buffer.int_ptr == x.data_ptr()
    values, indices = gpu.topk(x, 3)
    assert (values.dtype, indices.dtype, values.device) == (dtype, torch.int32, x.device)
    assert torch.equal(values, x.topk(3).values)
    ours = gpu.reorder(gpu.to_device(x))
    shared = torch.from_dlpack(ours)
    assert shared.data_ptr() == ours.buffer.int_ptr and torch.equal(shared, x)


def test_channels_last_stays_so_and_blocked_results_are_ours():
    x = on_gpu(X).contiguous(memory_format=torch.channels_last)
    assert gpu.to_device(x).buffer.int_ptr == x.data_ptr()
    y = gpu.conv(x, on_gpu(W))
    assert y.is_contiguous(memory_format=torch.channels_last) and same(y, refimpl.conv(X, W))
    assert isinstance(gpu.reorder(x, "b_fs_yx_fsv16"), gpu.DeviceTensor)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, 1:, ::2],
        lambda x: x.flatten()[1:70],
        lambda x: x.transpose(2, 3),
        lambda x: x[:0],
        lambda x: x[0, 0, 0, 1],
    ],
)
def test_views_work_as_inputs_and_as_out(view):
    x = on_gpu(X).half()
    assert torch.equal(gpu.reorder(view(x)), view(x))
    ours, theirs = torch.zeros_like(x), torch.zeros_like(x)
    view(theirs).copy_(view(x))
    gpu.reorder(view(x), out=view(ours))
    assert torch.equal(ours, theirs)


def test_broadcasts_parameters_and_bad_tensors():
    x = on_gpu(X)
    assert torch.equal(gpu.reorder(x[:1].expand(3, -1, -1, -1)), x[:1].expand(3, -1, -1, -1))
    assert same(gpu.conv(x, torch.nn.Parameter(on_gpu(W))), refimpl.conv(X, W))
    assert same(gpu.conv(x, gpu.prepare(on_gpu(W))), refimpl.conv(X, W))
    for bad, message in ((x.double(), "float64"), (x > 0, "bool"), (x.to_sparse(), "cannot be read")):
        with pytest.raises(ArgumentTypeError, match=message):
            gpu.reorder(bad)
    with pytest.raises(ArgumentError, match="overlaps"):
        gpu.reorder(x.flatten()[:8], out=x.flatten()[4:12])


def test_moe_gives_a_torch_tensor():
    shapes = (5, 32), (4, 32), (4, 32, 32), (4, 32, 16)
    operands = [RANDOM.standard_normal(shape, np.float32) for shape in shapes]
    y = gpu.moe(*map(on_gpu, operands), top_k=2)
    assert isinstance(y, torch.Tensor) and same(y, refimpl.moe(*operands, top_k=2))


def test_a_call_runs_on_the_current_stream():
    x, source = torch.zeros(X.shape, device="cuda"), on_gpu(X)
    gpu.softmax(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        x.copy_(source)
        assert same(gpu.softmax(x), refimpl.softmax(X))


@pytest.mark.parametrize("is_ordered", [True, False])
def test_work_stays_in_order_across_streams(monkeypatch, is_ordered):
    x, first, second = gpu.to_device(X), gpu.zeros(X.shape), gpu.zeros(X.shape)
    gpu.softmax(x, out=second)
    gpu.synchronize()
    if not is_ordered:
        monkeypatch.setattr(Order, "precede", lambda self, stream: None)
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        gpu.softmax(x, out=first)
    with torch.cuda.stream(torch.cuda.Stream()):
        gpu.softmax(first, out=second)
    gpu.synchronize()
    assert same(second, refimpl.softmax(refimpl.softmax(X))) == is_ordered


def test_a_dropped_input_is_not_recycled_too_soon():
    gpu.softmax(x := on_gpu(X))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        y = gpu.softmax(x)
    del x
    others = [torch.zeros(X.shape, device="cuda") for _ in range(20)]
    torch.cuda.synchronize()
    assert others and same(y, refimpl.softmax(X))


def test_cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(X)
        assert gpu.to_device(x).buffer.int_ptr == x.data.ptr
        assert same(cupy.from_dlpack(gpu.conv(x, W)).get(), refimpl.conv(X, W))
        out = cupy.zeros_like(x)
        gpu.reorder(x[:, ::-1, 1:], out=out[:, :, 1:])
        assert same(out.get()[:, :, 1:], X[:, ::-1, 1:])


def test_a_models_outputs_are_the_callers_and_shapes_may_change():
    model, reference = samebits.load(network()), samebits.load(network(), "cpu")
    inputs = [X, X * 2, X[:1, :, :8], X * 3, X[:1, :, :8] + 1, X + 1]
    results = [model.run(on_gpu(x))["y"] for x in inputs]
    results.append(model.run(on_gpu(X).contiguous(memory_format=torch.channels_last))["y"])
    for x, y in zip([*inputs, X], results, strict=True):
        assert isinstance(y, torch.Tensor) and same(y, reference.run(x)["y"])


@pytest.mark.parametrize("warm_ups", [0, 3])
def test_calls_and_models_are_captured_in_a_graph(warm_ups):
    half = (W * (1 + warm_ups)).astype(np.float16)
    model, weights, x = samebits.load(network()), gpu.prepare(half), on_gpu(X)

    def work(ops, model, x, weights):
        blocked = ops.reorder(model.run(x)["y"], "b_fs_yx_fsv16", dtype="f16")
        return ops.elementwise("x0 + x1", ops.conv(blocked, weights, pads=1, accumulate="hopper"), x, format="plain")

    for _ in range(warm_ups):
        work(gpu, model, x, weights)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = work(gpu, model, x, weights)
    reference = samebits.load(network(), "cpu")
    assert same(work(gpu, model, x, weights), work(refimpl, reference, X, half))
    del model, weights
    gc.collect()
    gpu.synchronize()
    others = [gpu.zeros(X.shape) for _ in range(8)]
    for values in (X * 2, X + 1):
        x.copy_(on_gpu(values))
        graph.replay()
        assert others and same(y, work(refimpl, reference, values, half))
    del graph, y
    gc.collect()
    graphs = gpu.backend.device.driver._captures._graphs
    for _ in range(100):  # CUDA tells of a graph's end from a thread of its own
        gpu.synchronize()
        time.sleep(0.02 * bool(graphs))
    assert not graphs


def test_large_and_pinned_host_arrays():
    data = RANDOM.integers(0, 256, 150_000_001, np.uint8)
    for ops in (gpu.backend, gpu.on("opencl:gpu")):
        assert np.array_equal(ops.reorder(data), data)
    pinned = torch.from_numpy(X).pin_memory()
    keep_busy()
    tensor = gpu.to_device(pinned)
    pinned.zero_()
    assert same(tensor, X)
