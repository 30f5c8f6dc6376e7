"""The `diff` command, a small model, and an engine that runs it with faults."""

import contextlib
import io

import numpy as np
import onnx
import onnx.parser

from layouts import Tensor
from layouts.dumps import write_dump
from validation import cli

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((1, 20, 6, 8)).astype(np.float32)
WEIGHTS = RANDOM.standard_normal((20, 20, 1, 1)).astype(np.float32)
LAYERS = {
    "/stem/conv1": lambda x: np.einsum("oi,biyx->boyx", WEIGHTS[..., 0, 0], x),
    "/stem/relu": lambda x: np.maximum(x, 0),
    "conv2": lambda x: np.einsum("oi,biyx->boyx", WEIGHTS[..., 0, 0], x),
    "twice": lambda x: x + x,
}


def diff(*words):
    """The command's status, and all that it printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        return cli.main(["diff", *map(str, words)]), printed.getvalue()


def saved_model(folder, names=tuple(LAYERS)):
    proto = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        net (float[1, 20, 6, 8] x) => (float[1, 20, 6, 8] y) {
            a = Conv(x, w)  b = Relu(a)  c = Conv(b, w)  y = Add(c, c)
        }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
    onnx.save(proto, folder / "net.onnx")
    return folder / "net.onnx"


def other_engine(folder, faults=None, dtype=np.float32, text=False, names=None):
    """Runs the layers in NumPy, and dumps them under the names that OpenVINO's GPU plugin would give."""
    value = X
    for layer, function in {"x": lambda x: x, **LAYERS}.items():
        with np.errstate(all="ignore"):
            value = (faults or {}).get(layer, lambda x: x)(function(value.astype(np.float32))).astype(dtype)
        if name := (names or {}).get(layer, layer):
            prefixed = f"program1_network1_0_type_{name.replace('/', '_')}"
            write_dump(folder, prefixed, "dst0", Tensor.from_array(value, "b_fs_yx_fsv16"), text=text)
    return folder


def wrong_tail(x):
    x[:, 16:] += 1
    return x
