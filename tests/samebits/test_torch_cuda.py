"""torch.compile(backend="samebits") on a real GPU. SAMEBITS_TEST_TORCH_DEVICE=cpu rehearses it without one."""

import copy
import os

import pytest
import torch
from torch import nn

from layouts import ArgumentError
from samebits.frontends.torch import compile_graph
from tests.samebits.torch_checks import bits, exported, reference_bits, with_statistics

DEVICE = os.environ.get("SAMEBITS_TEST_TORCH_DEVICE", "cuda")

pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def ours(module, **options):
    return torch.compile(module, backend=compile_graph, fullgraph=True, options=options)


def resnet():
    return pytest.importorskip("torchvision").models.resnet50()


def yolo():
    module = pytest.importorskip("ultralytics").YOLO("yolo26n.yaml").model
    module.model[-1].end2end = True
    return module


def traceable(module):
    """As the manual says for ultralytics' detectors."""
    if hasattr(module, "model"):
        head = module.model[-1]
        head.stride, head.dynamic = head.stride.tolist(), True
    return module


def calibrated(module):
    """With the statistics that it starts with, a deep network's output hardly depends on its input."""
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
    module.train()(torch.rand(8, 3, 64, 64))
    return module.eval()


def small():
    return with_statistics(nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU()))


@pytest.mark.parametrize("make", [resnet, yolo])
def test_a_real_model_has_the_references_bits(make):
    module, x = calibrated(make()), torch.rand(3, 3, 64, 64)
    reference = exported(module, x)
    fast = ours(traceable(module.to(DEVICE)))
    for batch in (2, 3):
        torch._dynamo.maybe_mark_dynamic(given := x[:batch].to(DEVICE), 0)  # it saves an export
        assert bits(fast(given)) == reference_bits(reference, x[:batch])


def test_results_are_as_eager_gives_them():
    def function(x):
        y = x + torch.arange(3, device=x.device)
        return y, y.clone(), x > 0, x.bfloat16(), x.max(), y.cpu(), x.clone()

    x = torch.randn(3, 2, device=DEVICE).T
    results = ours(function)(x)
    torch.testing.assert_close(results, function(x), atol=0, rtol=0)
    assert len({results[0].data_ptr(), results[1].data_ptr(), results[-1].data_ptr(), x.data_ptr()}) == 4


def test_changed_weights_are_seen():
    module, x = small().to(DEVICE, memory_format=torch.channels_last), torch.randn(2, 3, 8, 8)
    fast, weight, seen = ours(module), module[0].weight, []
    for change in (lambda: None, lambda: weight.data.mul_(2), lambda: setattr(weight, "data", weight.data + 1)):
        change()
        seen.append(bits(result := fast(x.to(DEVICE))))
        assert result.device.type == DEVICE and seen.count(seen[-1]) == 1 and bits(fast(x.to(DEVICE))) == seen[-1]
    assert seen[-1] == bits(ours(copy.deepcopy(module).cpu())(x))


@pytest.mark.skipif(DEVICE != "cuda", reason="needs an NVIDIA GPU")
def test_capture():
    module, x = small().cuda(), torch.randn(2, 3, 8, 8, device="cuda")
    checked, frozen = ours(module), ours(module, frozen=True)
    for _ in range(2):
        checked(x), frozen(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = frozen(x)
        with pytest.raises(ArgumentError, match="frozen"):
            checked(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert bits(y) == bits(checked(x))
