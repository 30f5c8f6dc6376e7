"""A plan says which settings would use idle tensor cores. The choices are those of GPUs, and no kernel is built."""

import re
from types import SimpleNamespace

import pytest

import gpu
import samebits
from gpu.arch import PORTABLE, nvidia
from samebits.runtime.executable import Executable
from tests.gpu.test_conv_variants import H100
from tests.graph_helpers import normal

NARROW, HOPPER = 'precision="f16" (or "bf16") and accumulate="hopper"', 'accumulate="hopper"'


@pytest.mark.parametrize(
    ("arch", "options", "counts"),
    [
        (H100.arch, {}, {NARROW: 2}),
        (H100.arch, {"precision": "bf16"}, {HOPPER: 2}),
        (H100.arch, {"precision": "f16", "accumulate": "hopper"}, {}),
        (nvidia(80), {}, {"a model that is quantized to INT8": "[12]"}),
        (PORTABLE, {}, {}),
    ],
)
def test_the_plan_names_the_settings(monkeypatch, arch, options, counts):
    monkeypatch.setattr(gpu.GpuBackend, "_traits", H100._replace(arch=arch))
    monkeypatch.setattr(Executable, "_plan", lambda *_: SimpleNamespace(variant="", tile="", is_tuned=False))
    monkeypatch.setattr("gpu.runtime.recording.Recording.add", lambda *_: 1)
    graph = samebits.Graph()
    x = graph.conv(graph.input("x", (1, 32, 16, 16)), normal(32, 32, 3, 3), pads=1)
    x = graph.conv(x, normal(32, 1, 3, 3), pads=1, groups=32)  # a depthwise layer gains nothing
    graph.output("y", graph.matmul(x, normal(16, 64)))
    plan = samebits.load(graph, "gpu", **options).plan()
    for line, (way, count) in zip(plan.advice, counts.items(), strict=True):
        assert re.match(f"tensor cores sit idle in {count} of 3 products; {re.escape(way)} would use them", line)
    assert all(f"advice: {line}" in str(plan) for line in plan.advice)
