import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import samebits
from layouts import ArgumentError
from tests.graph_helpers import normal, onnx_model


def branch(*nodes, result="r", **constants):
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(result)], initializers)


def choice(yes, no, output="y"):
    return make_node("If", ["is_two"], [output], then_branch=yes, else_branch=no)


def by_size(*nodes):
    """x is a vector. `negated` and the condition come last, so that the reader must sort."""
    later = [("Neg", ["x"], ["negated"]), ("Size", ["x"], ["size"]), ("Equal", ["size", "two"], ["is_two"])]
    return onnx_model([*nodes, *(make_node(*each) for each in later)], {"x": ["n"]}, {"two": np.int64(2)})


def test_each_shape_takes_its_branch_with_outer_names_and_external_data(ops, tmp_path):
    fits_two = branch(make_node("Mul", ["x", "w"], ["r"]), w=np.float32([2, 3]))
    model = by_size(choice(branch(choice(fits_two, branch(result="x"), "s"), result="s"), branch(result="negated")))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    loaded = samebits.load(tmp_path / "m.onnx", ops)
    assert loaded.run(np.float32([1, 2]))["y"].tolist() == [2, 6]
    assert loaded.run(np.float32([1, 2, 3]))["y"].tolist() == [-1, -2, -3]


def test_a_branch_may_call_a_local_function():
    model = by_size(choice(branch(make_node("Leak", ["x"], ["r"], domain="local")), branch(result="x")))
    body = make_node("LeakyRelu", ["a"], ["b"])
    body.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    default = helper.make_attribute("alpha", 0.5)
    model.functions.append(
        helper.make_function("local", "Leak", ["a"], ["b"], [body], model.opset_import, [], [default])
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert samebits.load(model, "cpu").run(np.float32([-2, 2]))["y"].tolist() == [-1, 2]


def test_a_cast_to_bool_in_a_branch_gives_truth_values():
    nodes = make_node("CastLike", ["x", "is_two"], ["b"]), make_node("Cast", ["b"], ["r"], to=TensorProto.FLOAT)
    model = by_size(choice(branch(*nodes), branch(result="x")))
    assert samebits.load(model, "cpu").run(np.float32([0.5, 7]))["y"].tolist() == [1, 1]


def test_faults_inside_a_branch_are_named():
    with pytest.raises(ArgumentError, match="the op Unknown is not supported: node 'inner'"):
        samebits.load(by_size(choice(branch(result="x"), branch(make_node("Unknown", ["x"], ["r"], "inner")))), "cpu")
    with pytest.raises(ArgumentError, match="nothing produces its input 'absent'"):
        samebits.load(by_size(choice(branch(result="x"), branch(result="absent"))), "cpu")
    with pytest.raises(ArgumentError, match="has a cycle"):
        samebits.load(by_size(choice(branch(result="x"), branch(result="y"))), "cpu")
    misfit = branch(make_node("Add", ["x", "w"], ["r"], "inner"), w=normal(3))
    with pytest.raises(ArgumentError, match=r"node 'y' \(If.*node 'inner' \(Add"):
        samebits.load(by_size(choice(misfit, branch(result="x"))), "cpu").run(normal(2))


def test_branches_nest_up_to_their_limit():
    def nested(levels):
        node = make_node("Abs", ["x"], ["r0"])
        for level in range(levels):
            name = "y" if level == levels - 1 else f"r{level + 1}"
            node = choice(branch(node, result=f"r{level}"), branch(result="x"), name)
        return by_size(node)

    assert samebits.load(nested(16), "cpu").run(np.float32([-1, 2]))["y"].tolist() == [1, 2]
    with pytest.raises(ArgumentError, match="past the limit of 16 levels"):
        samebits.load(nested(17), "cpu")
