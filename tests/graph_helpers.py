import numpy as np
from onnx import TensorProto, helper, numpy_helper

import samebits
from tests.helpers import raw_bytes


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def graph_of(build, shape, dtype="f32", **options):
    """A graph from the input x to the output y."""
    graph = samebits.Graph()
    graph.output("y", build(graph, graph.input("x", shape, dtype, **options)))
    return graph


def launched(plan):
    return [row.op for row in plan.rows if row.launches]


def plans_on_and_off(graph, ops, x, switch):
    """The plans with a pass on and off, once both have given the bits of the reference without any pass."""
    expected, plans = samebits.load(graph, "cpu", optimize=False).run(x), []
    for disable in ((), switch):
        model = samebits.load(graph, ops, disable=disable)
        plans.append(model.plan(x))
        for name, result in model.run(x).items():
            assert raw_bytes(result) == raw_bytes(expected[name])
    assert switch in plans[0].enabled
    assert switch not in plans[1].enabled
    return plans


def onnx_model(nodes, inputs, constants=None, output_type=TensorProto.FLOAT, opset=20):
    """`inputs` has an example array or a float32 shape by name. The output is y."""
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(given.dtype), given.shape)
        if isinstance(given, np.ndarray)
        else helper.make_tensor_value_info(name, TensorProto.FLOAT, given)
        for name, given in inputs.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(
        nodes, "test", infos, [helper.make_tensor_value_info("y", output_type, None)], initializers
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("org.openvinotoolkit", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
