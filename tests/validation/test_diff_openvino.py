"""`diff` on a torch export, with the layers' names and values taken from OpenVINO itself."""

import io
import re
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tests.validation.diff_helpers import diff

openvino = pytest.importorskip("openvino")

IMAGE = np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 20, 3, padding=1), nn.InstanceNorm2d(20, affine=True)
        self.body, self.side = nn.Conv2d(20, 20, 3, padding=1), nn.Conv2d(20, 20, 1)
        self.up, self.norm2 = nn.ConvTranspose2d(20, 20, 2, 2), nn.InstanceNorm2d(20, affine=True)
        self.mix, self.head = nn.Linear(8, 8), nn.Linear(40 * 64, 5)
        for parameter in (*self.norm.parameters(), *self.norm2.parameters()):
            nn.init.normal_(parameter)

    def forward(self, x):
        a = nn.functional.leaky_relu(self.norm(self.stem(x)))
        b = nn.functional.silu(self.body(a)) + self.side(a)
        c = self.norm2(self.up(nn.functional.max_pool2d(b, 2)))
        return self.head(self.mix(torch.cat([c, a], 1)).softmax(-1).flatten(1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    path, names = tmp_path_factory.mktemp("model") / "net.onnx", {"input_names": ["image"], "output_names": ["logits"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Net().eval(), (torch.from_numpy(IMAGE),), path, dynamo=False, **names)
    return path


def openvino_layers(path, is_fused, wrong_weights=None):
    """Yields each layer's type, name, inputs and output. Fused layers are those of the compiled model."""
    proto, core, f32 = onnx.load(path), openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32"}
    for tensor in proto.graph.initializer:
        if tensor.name == wrong_weights:
            weights = onnx.numpy_helper.to_array(tensor).copy()
            weights[-4:] *= 1.5
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    read = core.read_model(io.BytesIO(proto.SerializeToString()))
    ops = {}
    for op in read.get_ordered_ops():
        sources = (each.get_node().get_friendly_name() for each in op.input_values())
        if op.get_type_name() == "Parameter" or (
            op.get_type_name() != "ShapeOf" and not ops.keys().isdisjoint(sources)
        ):
            ops[op.get_friendly_name()] = op
    outputs = [(op.input_value(0) if op.get_type_name() == "Result" else op.output(0)) for op in ops.values()]
    tapped = openvino.Model(outputs, read.get_parameters())
    request = core.compile_model(tapped, "CPU", f32).create_infer_request()
    request.infer(IMAGE)
    values = {name: request.get_output_tensor(number).data.copy() for number, name in enumerate(ops)}
    if is_fused:
        runtime = core.compile_model(read, "CPU", f32).get_runtime_model().get_ordered_ops()
        fused = {op.get_friendly_name(): op for op in runtime}
        for name, op in fused.items():  # a layer holds the output of the last op in it; a reorder, its input
            held = [values[each] for each in ops if each in info(op, "originalLayersNames").split(",")]
            if info(op, "layerType") == "Reorder":
                held = [values.get(op.input_value(0).get_node().get_friendly_name())]
            values[name] = held[-1] if held else values.get(name)
    for name, op in ops.items():
        if not is_fused or name in fused:
            layer = fused[name] if is_fused else op
            sources = [(each.get_node().get_friendly_name(), each.get_index()) for each in layer.input_values()]
            inputs = enumerate(None if index else values.get(source) for source, index in sources)
            is_product = is_fused and info(layer, "layerType") in ("FullyConnected", "MatMul")
            type = info(layer, "layerType") if is_product else op.get_type_name()
            yield type.lower(), name, {number: x for number, x in inputs if x is not None}, values[name]


def info(op, key):
    return op.get_rt_info()[key].astype(str)


def dumped(folder, layers, dtype="f32", is_text=False):
    """Named and written as by the GPU plugin, whose tensors have at least four axes."""
    folder.mkdir()
    for type, name, inputs, output in layers:
        for port, array in {**{f"src{number}": x for number, x in inputs.items()}, "dst0": output}.items():
            stem = re.sub(r"[\\/ :]", "_", f"program1_network1_0_{type}:{name}_{port}")
            b, f, y, x = shape = (*array.shape, 1, 1)[:4]
            array = array.astype({"f16": np.float16, "f32": np.float32}[dtype])
            if is_text:
                header = f"shape: [b:{b}, f:{f}, x:{x}, y:{y}, z:1, w:1] (count: {array.size}, original format: bfyx)"
                np.savetxt(folder / f"{stem}.txt", array.ravel(), "%.6f", header=header, comments="")
            else:
                array.tofile(folder / f"{stem}__{dtype}__{'_'.join(map(str, shape))}__bfyx.bin")
    return folder


@pytest.mark.parametrize("is_fused", [False, True], ids=["as read", "as compiled"])
@pytest.mark.parametrize(("dtype", "is_text"), [("f32", False), ("f16", True)])
def test_every_layer_is_matched(model, tmp_path, is_fused, dtype, is_text):
    layers = list(openvino_layers(model, is_fused))
    names = " ".join(name for _, name, _, _ in layers)
    assert all(re.search(each, names) for each in ("/stem/Conv/WithoutBiases", r"MVN_\d+", " logits "))
    status, printed = diff(model, dumped(tmp_path / "dumps", layers, dtype, is_text))
    assert status == 0, printed
    assert f"\n{len(layers) - 1} compared, 0 wrong\n" in printed  # all but the input


@pytest.mark.parametrize(
    ("weights", "node"),
    [
        ("stem.weight", "/stem/Conv"),
        ("norm.weight", "/norm/InstanceNormalization"),
        ("body.weight", "/body/Conv"),
        ("side.weight", "/side/Conv"),
        ("up.weight", "/up/ConvTranspose"),
        ("norm2.weight", "/norm2/InstanceNormalization"),
        ("head.weight", "/head/Gemm"),
    ],
)
def test_a_wrong_layer_alone_is_blamed(model, tmp_path, weights, node):
    status, printed = diff(model, dumped(tmp_path / "dumps", openvino_layers(model, True, weights)))
    (blamed,) = (line for line in printed.splitlines() if line.startswith("WRONG"))
    assert (status, node in blamed, "not compared" in printed) == (1, True, False), printed


def test_an_unnamed_layer_that_cannot_be_placed_is_not_passed(model, tmp_path):
    layers = [each for each in openvino_layers(model, True) if each[0] in ("parameter", "mvn")]
    assert "\n1 compared, 0 wrong\n" in diff(model, dumped(tmp_path / "second", layers[::2]))[1]
    layers[2][3][:, -1] += 1
    status, printed = diff(model, dumped(tmp_path / "wrong", layers[::2]))
    assert (status, "which of the model's layers it is" in printed) == (2, True)


def test_a_reorder_is_known_by_its_values(model, tmp_path):
    layers = list(openvino_layers(model, True))
    type, name, _, output = layers[1]
    for factor, status in ((1, 0), (2, 2)):
        reorder = "reorder", f"{type}:{name}_0_reorder_1", {0: output}, output * factor
        assert diff(model, dumped(tmp_path / str(factor), [*layers, reorder]))[0] == status
