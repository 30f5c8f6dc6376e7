"""`diff` on an IR from NNCF, with the layers' names and values taken from OpenVINO itself."""

import re

import numpy as np
import pytest

import samebits
from tests.graph_helpers import normal
from tests.samebits.openvino.helpers import TINY_INT8, every_layer, openvino
from tests.validation.diff_helpers import diff

IMAGE = 4 * normal(1, 3, 8, 8)


def layers_with(wrong_weights=None):
    model = openvino.Core().read_model(TINY_INT8)
    for layer in model.get_ordered_ops():
        if layer.get_friendly_name() == wrong_weights:
            layer.input(1).replace_source_output(openvino.opset15.add(layer.input_value(1), np.float32(0.05)).output(0))
    return every_layer(model, IMAGE)


def dump(folder, layer, array):
    """As the GPU plugin does."""
    name = f"program1_network1_0_{layer.get_type_name().lower()}:{layer.get_friendly_name()}_dst0"
    dtype = {"float32": "f32", "float16": "f16", "uint8": "u8", "int8": "i8"}[array.dtype.name]
    shape = "_".join(map(str, (*array.shape, 1, 1)[:4]))
    array.tofile(folder / (re.sub(r"[\\/ :]", "_", name) + f"__{dtype}__{shape}__bfyx.bin"))


def blamed(printed):
    return [line.split()[1] for line in printed.splitlines() if line.startswith("WRONG")]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_layer_is_matched(tmp_path, dtype):
    layers = layers_with()
    for layer, array in layers.values():
        dump(tmp_path, layer, array.astype(dtype))
    status, printed = diff(TINY_INT8, tmp_path)
    assert (status, f"\n{len(layers) - 1} compared, 0 wrong\n" in printed) == (0, True), printed


def test_arrays_by_the_names_of_layers_and_outputs(tmp_path):
    arrays = {name: array for name, (_, array) in layers_with().items()}
    np.savez(tmp_path / "layers.npz", **arrays, y=[*arrays.values()][-1])
    status, printed = diff(TINY_INT8, tmp_path / "layers.npz")
    assert (status, f"\n{len(arrays)} compared, 0 wrong\n" in printed) == (0, True), printed


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("wrong", [None, "__module.depthwise/aten::_convolution/GroupConvolution"])
def test_fused_layers_that_hold_codes(tmp_path, wrong, dtype):
    """Each product holds the levels of the FakeQuantize at the end of the layers that were fused into it."""
    holders = {}
    for name, (layer, array) in layers_with(wrong).items():
        kind, sources = layer.get_type_name(), [each.get_node() for each in layer.input_values()]
        if kind == "Parameter":
            dump(tmp_path, layer, array)
            continue
        is_fused = kind in ("Swish", "Relu", "FakeQuantize") or (
            kind == "Add" and sources[1].get_type_name() == "Constant"
        )
        holders[name] = holders.get(sources[0].get_friendly_name(), layer) if is_fused else layer
        if kind == "FakeQuantize":
            low, high = (each.get_data() for each in sources[3:])
            dump(
                tmp_path,
                holders[name],
                (np.rint((array - low) / (high - low) * 255) + np.iinfo(dtype).min).astype(dtype),
            )
    status, printed = diff(TINY_INT8, tmp_path)
    assert (status, "not compared" in printed, len(blamed(printed))) == (bool(wrong), False, bool(wrong)), printed
    assert not wrong or f"fused into {wrong}: " in next(line for line in printed.splitlines() if "WRONG" in line)


def test_our_own_dumps_have_our_bits(tmp_path):
    samebits.load(TINY_INT8, "cpu").run(IMAGE, dump=samebits.Dump(tmp_path, "*"))
    status, printed = diff(TINY_INT8, tmp_path, "--ulps", 0)
    assert status == 0, printed
