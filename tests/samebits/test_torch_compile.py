"""torch.compile(backend="samebits"), on the CPU."""

import configparser
import gc
import importlib
import runpy
import sys
import weakref
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch
from torch import nn

from layouts import ArgumentError
from samebits.frontends.torch import compile_graph, compiled, traced, weights
from tests.samebits.torch_checks import bits, exported, reference_bits, with_statistics

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def models(monkeypatch):
    """Weak references to the model of each export."""
    made, load = [], compiled.load

    def counted(*arguments, **options):
        made.append(weakref.ref(model := load(*arguments, **options)))
        return model

    monkeypatch.setattr(compiled, "load", counted)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def ours(module, dynamic=None, **options):
    return torch.compile(module, backend=compile_graph, fullgraph=True, dynamic=dynamic, options=options)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout()
        self.head, self.shift = nn.Linear(64, 5), torch.randn(5)

    def forward(self, x):
        y = self.drop(self.norm(self.conv(x)).relu_())
        return self.head(y.reshape(x.shape[0], -1)) + self.shift.exp()


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 2))

    def forward(self, x):
        return x * self.weight


def test_the_entry_point_and_a_missing_extra(monkeypatch):
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    name, value = setup["options.entry_points"]["torch_dynamo_backends"].strip().split(" = ")
    assert name == "samebits" and EntryPoint(name, value, "").load() is compile_graph
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    monkeypatch.delitem(sys.modules, "samebits.frontends.torch")
    with pytest.raises(ImportError, match=r"needs onnxscript.*samebits\[torch\]"):
        importlib.import_module("samebits.frontends.torch")


@pytest.mark.parametrize("options", [{}, {"precision": "f16", "accumulate": "hopper"}])
def test_every_batch_has_the_bits_of_the_exported_file(models, options, tmp_path):
    net, x = with_statistics(Net()), torch.randn(7, 3, 6, 6)
    model, fast = (
        exported(net, x, tmp_path / "net.onnx", **options),
        ours(net, dynamic=bool(options) or None, **options),
    )
    for batch in (2, 3, 7, 5, 2):
        assert bits(fast(x[:batch])) == reference_bits(model, x[:batch])
    assert len(models) == (1 if options else 2)  # by default, Dynamo takes the first size for a fixed one
    torch.testing.assert_close(fast(x), net(x), atol=0.01, rtol=0)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.post, self.pre = (
            nn.TransformerEncoderLayer(8, 2, 8, batch_first=True, norm_first=f) for f in (False, True)
        )
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        is_padding, is_later = torch.arange(4) > x[:, 0, :1].abs(), torch.arange(4) > torch.arange(4)[:, None]
        x = self.pre(self.post(x, src_key_padding_mask=is_padding), is_later)
        return self.attention(x, x, x)


def test_transformer_layers_leave_their_fused_path():
    module, x = Transformer().eval(), torch.randn(2, 4, 8)
    with torch.enable_grad():
        model = exported(module, x)
    assert bits(ours(module)(x)) == reference_bits(model, x)


def test_results_are_as_eager_gives_them():
    def function(x, pair, factor):
        y = x * factor + torch.arange(3, device=x.device)
        return {"y": y, "rest": [y.clone(), x > 0, pair[0] + pair[0], None, x.max()], "rows": x.shape[0] * 2, "x": x}

    fast = ours(function, dynamic=True)
    for rows, factor in ((2, 0.5), (4, 0.5), (4, 4.0)):
        arguments = torch.randn(3, rows).T.requires_grad_(), (torch.randn(2).bfloat16(),), factor
        result = fast(*arguments)
        torch.testing.assert_close(result, function(*arguments), atol=0, rtol=0)
        assert result["y"].data_ptr() != result["rest"][0].data_ptr() and type(result["rows"]) is int


def test_a_graph_of_sizes_alone(models):
    assert ours(lambda x: x.shape[0] * 2, dynamic=True)(torch.ones(3)) == 6 and not models


def test_an_integer_argument_may_change():
    fast, x = ours(lambda x, count: x[:count] * count), torch.randn(8)
    for count in (2, 3, 4, 3):
        assert torch.equal(fast(x, count), x[:count] * count)


def test_an_export_serves_only_the_sizes_that_it_is_right_for(models):
    def function(x):
        return nn.functional.adaptive_avg_pool2d(x, 2).squeeze(1)

    fast = ours(function, dynamic=True)
    for batch, size in ((2, 6), (2, 8), (5, 6)):
        x = torch.randn(batch, 3, size, size)
        torch.testing.assert_close(fast(x), function(x))
    assert len(models) == 2


def test_what_exports_only_at_fixed_sizes_gets_those():
    fast = ours(lambda x: x.chunk(2)[1] * 2, dynamic=True)
    for size in (4, 7):
        assert fast(torch.arange(float(size))).tolist() == list(range(size + size % 2, 2 * size, 2))


def test_changed_weights_are_seen_and_old_ones_are_freed(models):
    module, x = Scale(), torch.randn(2, 2)
    fast, weight = ours(module), module.weight
    weight.grad = torch.ones(2, 2)
    changes = [
        lambda: None,
        lambda: module.load_state_dict(Scale().state_dict()),
        torch.optim.SGD([weight], 0.1).step,
        lambda: weight.data.mul_(2),
        lambda: setattr(weight, "data", torch.randn(2, 2)),
        lambda: setattr(weight, "data", weight.data.T),
        lambda: weight.detach().numpy().fill(0.0),
        lambda: weight.detach().numpy().fill(-0.0),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert bits(fast(x)) == bits(fast(x)) == bits(module(x))
        assert len(models) == count
    gc.collect()
    assert sum(model() is not None for model in models) <= 2  # Dynamo may trace again for the other strides


@pytest.mark.parametrize("frozen", [False, True])
def test_modules_of_one_class_keep_their_own_weights(models, frozen):
    modules, x = [Scale(), Scale()], torch.randn(2, 2)
    for number in (0, 1, 0, 1):
        assert bits(ours(modules[number], frozen=frozen)(x)) == bits(modules[number](x))
    assert len(models) == 2
    modules.clear()
    gc.collect()
    assert [model() for model in models] == [None, None]


def test_weights_from_inference_mode():
    with torch.inference_mode():
        module, x = Scale(), torch.randn(2, 2)
        for _ in range(2):
            module.weight.mul_(3)
            assert bits(ours(module)(x)) == bits(module(x))


def test_a_snapshot_sees_each_element(monkeypatch):
    monkeypatch.setattr(weights, "PIECE_BYTES", 16)
    tensors = [torch.full((9,), torch.nan), torch.zeros(4).half()[1:], torch.zeros(3, 4)[:, ::2], torch.tensor(0)]
    tensors += [torch.zeros(3, dtype=torch.bool), torch.zeros(0), torch.zeros(1, 2, 2, 2).permute(0, 3, 1, 2)]
    for tensor in tensors:
        for index in torch.ones(tensor.shape).nonzero():
            snapshot = weights.Snapshot(tensors)
            assert snapshot.matches(tensors)
            tensor[tuple(index)] = 1
            assert not snapshot.matches(tensors)


def test_a_graph_for_cuda_becomes_one_for_the_cpu():
    graph = torch.fx.Graph()
    x = graph.call_method("cuda", (graph.placeholder("x"), 1))
    ones = graph.call_function(torch.ones, (2,), {"device": torch.device("cuda", 0)})
    graph.output((y := graph.call_method("to", (graph.call_function(torch.add, (x, ones)), "cuda:1")),))
    assert traced._on_cpu(torch.fx.GraphModule({}, graph), [y])(torch.ones(2))[0].tolist() == [2, 2]


def test_capture_needs_frozen_weights_and_an_earlier_call(monkeypatch):
    module, x = Scale(), torch.randn(2, 2)
    ours(module, frozen=True)(x)
    monkeypatch.setattr(compiled._Compiled, "_is_captured", lambda self: True)
    assert bits(ours(module, frozen=True)(x)) == bits(module(x))
    with pytest.raises(ArgumentError, match="frozen"):
        ours(module)(x)
    with pytest.raises(ArgumentError, match="call it twice before"):
        ours(Scale(), frozen=True)(x)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(2))

    def forward(self, x):
        self.calls[1:] += 1
        return x + self.calls


def with_autocast(x):
    with torch.autocast("cpu"):
        return x @ x


@pytest.mark.parametrize(
    "module, options, message",
    [
        (lambda x: torch.linalg.det(x), {}, "Det is not supported"),
        (lambda x: torch.digamma(x), {}, "digamma"),
        (lambda x: x + torch.rand_like(x), {}, "RandomUniform"),
        (lambda x: x.double() + 1, {}, "double"),
        (lambda x: nn.functional.avg_pool2d(x[None], 2, divisor_override=1), {}, "divisor_override"),
        (lambda x: x.scatter_reduce(0, (x > 0).long(), x, "mean"), {}, 'reduce="mean"'),
        (
            lambda x: nn.functional.interpolate(x[None, None], 1, mode="bilinear", antialias=True, align_corners=True),
            {},
            "antialias and align_corners",
        ),
        (lambda x: x.T.as_strided((2,), (1,)), {}, "as_strided"),
        (nn.Dropout(), {}, r"dropout.*eval\(\)"),
        (nn.BatchNorm1d(2), {}, r"batch_norm.*eval\(\)"),
        (nn.ReLU(inplace=True), {}, "relu_.* writes into"),
        (lambda x: x.data.mul_(2) + 1, {}, "mul_.* writes into x"),
        (Counter(), {}, "writes into .*calls"),
        (with_autocast, {}, "autocast"),
        (Scale(), {"precison": "f16"}, "precison"),
        (Scale(), {"precision": "f8"}, "f8"),
    ],
)
def test_nothing_falls_back_to_pytorch(module, options, message):
    x = torch.full((2, 2), -1.0)
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(ArgumentError, match=message):
        torch.compile(module, backend=compile_graph, options=options)(x)
    assert x.eq(-1).all()


def test_gradients_and_autocast_are_refused_and_the_next_call_works():
    module, x = Scale(), torch.randn(2, 2)
    fast = ours(module)
    for mode, message in ((torch.enable_grad(), "needs gradients"), (torch.autocast("cpu"), "autocast")):
        with mode, pytest.raises(ArgumentError, match=message):
            fast(x)
        assert bits(fast(x)) == bits(module(x))
    with torch.enable_grad():
        assert bits(ours(module.requires_grad_(False))(x)) == bits(module(x))


def test_a_module_that_is_unfrozen_after_it_ran_needs_gradients():
    module, x = Scale().requires_grad_(False), torch.randn(2, 2)
    fast = ours(module)
    with torch.enable_grad():
        assert bits(fast(x)) == bits(module(x))
        module.requires_grad_(True)
        with pytest.raises(ArgumentError, match="needs gradients"):
            fast(x)


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["batch_invariance.py", "--device", "cpu"])
    assert runpy.run_path(str(ROOT / "examples" / "batch_invariance.py"))["main"]() == 0
    assert "samebits: the same bits in every batch" in capsys.readouterr().out
