"""PyTorch's side of the CUDA driver without a GPU: host tensors pose as CUDA's, over the fake of fake_cuda.py."""

from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest
import torch

import gpu
import refimpl
import samebits
from gpu.drivers.cuda import arrays, streams
from layouts import ArgumentError, ArgumentTypeError
from tests.gpu.test_cuda_driver import X

STREAM = 12


class Posing(torch.Tensor):
    is_cuda = True

    def get_device(self):
        return 0

    def __dlpack_device__(self):
        return 2, 0

    def record_stream(self, stream):
        stream.recorded.append(self.data_ptr())


@pytest.fixture
def stream(cupy, monkeypatch):
    current, empty = SimpleNamespace(recorded=[], api=cupy.api), torch.empty_strided
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda ordinal: current)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda ordinal: STREAM, raising=False)
    monkeypatch.setattr(streams, "_torch_streams", {})
    monkeypatch.setattr(arrays, "_torch_device", lambda ordinal: "cpu")
    current.kept = []  # the host's allocator knows nothing of streams

    def allocate(*arguments, **options):
        current.kept.append(empty(*arguments, **options).as_subclass(Posing))
        return current.kept[-1]

    monkeypatch.setattr(torch, "empty_strided", allocate)
    return current


def posing(stream, array):
    stream.kept.append(torch.tensor(array).as_subclass(Posing))
    return stream.kept[-1]


def finished(stream, tensor):
    """Waits for PyTorch's stream alone."""
    stream.api.drain(STREAM)
    return tensor.as_subclass(torch.Tensor).numpy()


def test_torch_in_gives_torch_out_on_torchs_stream(stream):
    x = posing(stream, X)
    y = gpu.softmax(x)
    assert stream.recorded == [x.data_ptr()]
    assert finished(stream, y).tobytes() == refimpl.softmax(X).tobytes()
    last = gpu.reorder(x.contiguous(memory_format=torch.channels_last))
    assert last.is_contiguous(memory_format=torch.channels_last)
    assert np.array_equal(finished(stream, gpu.reorder(x[:, 1:, ::2])), X[:, 1:, ::2])
    assert isinstance(gpu.reorder(x, "b_fs_yx_fsv16"), gpu.DeviceTensor)
    with pytest.raises(ArgumentTypeError, match=r"softmax: x: dtype torch\.float64"):
        gpu.softmax(x.double())


def test_a_model_takes_and_gives_truth_values_and_reports_a_bad_index(stream):
    text = """<ir_version: 10, opset_import: ["": 20]>
    m (bool[2, 2] keep, int64[2] ids) => (bool[4] flat, float[2] picked)
    <int64[1] shape = {4}, float[3] table = {10, 20, 30}> {
        dropped = Not(keep)
        flat = Reshape(dropped, shape)
        picked = Gather(table, ids)
    }"""
    model, keep = samebits.load(onnx.parser.parse_model(text), "gpu"), posing(stream, [[True, False], [False, False]])
    for _ in range(3):
        outputs = model.run({"keep": keep, "ids": posing(stream, [2, 0])})
        assert finished(stream, outputs["flat"]).tolist() == [False, True, True, True]
        assert outputs["flat"].dtype == torch.bool and finished(stream, outputs["picked"]).tolist() == [30, 10]
    model.run({"keep": keep, "ids": posing(stream, [2, 7])})
    with pytest.raises(ArgumentError, match=r"node 'picked'.*index 7"):
        gpu.on("cuda:0").synchronize()


def test_moe_gives_a_torch_tensor(stream):
    operands = [np.full(shape, 0.5, np.float32) for shape in ((3, 8), (2, 8), (2, 16, 8), (2, 8, 8))]
    y = gpu.moe(posing(stream, operands[0]), *operands[1:], top_k=1)
    assert finished(stream, y).tobytes() == refimpl.moe(*operands, top_k=1).tobytes()


def test_an_output_that_the_host_computes_is_torchs_too(stream, cupy, monkeypatch):
    monkeypatch.setattr(torch, "from_dlpack", lambda tensor: torch.from_numpy(cupy.from_dlpack(tensor).get()))
    text = '<ir_version: 10, opset_import: ["": 20]> m (float[3] x) => (int64[1, n] places) { places = NonZero(x) }'
    places = samebits.load(onnx.parser.parse_model(text), "gpu").run(posing(stream, [1.0, 0.0, 2.0]))["places"]
    assert isinstance(places, torch.Tensor) and places.tolist() == [[0, 2]]
