"""Tiny torch models, as onnxruntime's quantizers write them, and the comparison with onnxruntime itself."""

import io
import warnings

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper

import samebits
from tests.graph_helpers import onnx_model
from tests.helpers import raw_bytes


def exported(make_module, x, opset=17):
    """With seeded weights, the input x and the output y."""
    torch.manual_seed(0)
    file, names = io.BytesIO(), {"input_names": ["x"], "output_names": ["y"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            make_module().eval(), (torch.from_numpy(x),), file, dynamo=False, opset_version=opset, **names
        )
    return onnx.load_from_string(file.getvalue())


def model_of(nodes, inputs, constants, output_type=onnx.TensorProto.FLOAT):
    model = onnx_model(nodes, inputs, constants, output_type, opset=21)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def kinds(model):
    return {node.op_type for node in model.graph.node}


def by_onnxruntime(model, x):
    """With its graph optimisations off, it gives the file's literal meaning."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(["y"], {"x": x})[0]


def result_of(model, x, backend="cpu", **options):
    """The output, once it has shown the bits of the reference without any pass."""
    result = samebits.load(model, backend, **options).run(x)["y"]
    assert raw_bytes(result) == raw_bytes(samebits.load(model, "cpu", optimize=False, **options).run(x)["y"])
    return np.asarray(result)


def cosine(a, b):
    a, b = (np.float64(each).reshape(-1) for each in (a, b))
    return a @ b / np.sqrt((a @ a) * (b @ b))
