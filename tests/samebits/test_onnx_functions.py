"""What ONNX's node cases leave out: special values, integers, narrow types and bad inputs."""

import numpy as np
import pytest
from onnx import helper
from scipy import special

import samebits
from layouts import ArgumentError
from tests.graph_helpers import normal, onnx_model


def run(op_type, *inputs, constants=(), opset=23, precision=None, **attributes):
    fed = {f"x{number}": np.asarray(each) for number, each in enumerate(inputs)}
    held = {f"c{number}": each for number, each in enumerate(constants)}
    node = helper.make_node(op_type, [*fed, *held], ["y"], **attributes)
    model = onnx_model([node], fed, held, helper.np_dtype_to_tensor_dtype(fed["x0"].dtype), opset)
    return samebits.load(model, "cpu", precision=precision).run(fed)["y"]


@pytest.mark.parametrize("exponent", [1, 2, -1, 0.5])
def test_common_powers_are_correctly_rounded(exponent):
    x = np.r_[normal(1000), np.float32([0, -0.0, np.inf, -np.inf])]
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.float64), np.full(x.shape, exponent)).astype(np.float32)
    result = run("Pow", x, constants=[np.float32(exponent)])
    np.testing.assert_array_equal(result, expected)
    assert np.array_equal(np.signbit(result[-4:]), np.signbit(expected[-4:]))


def test_powers_of_integers_are_exact():
    x, exponents = np.int64([3, -3, 2, -1, 1, 0, 7]), np.int64([39, 39, -1, -3, -9, 0, 2])
    assert run("Pow", x, exponents).tolist() == [3**39, -(3**39), 0, -1, 1, 1, 49]
    assert run("Pow", np.int32([46_340, 65_536]), constants=[np.int64(2)]).tolist() == [46_340**2, 0]
    roots = np.arange(2000, dtype=np.int32)
    assert run("Pow", roots**2, constants=[np.float32(0.5)]).tolist() == roots.tolist()
    assert run("Pow", np.int32([8, 3]), np.float32([0.5, 19])).tolist() == [2, 3**19]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bmchw,bnmc->bmhwn", [(2, 3, 4, 2, 3), (2, 5, 3, 4)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j", [(3,), (4,)]),
        ("i,i", [(3,), (3,)]),
        ("iij,Bk->jB", [(3, 3, 2), (4, 5)]),
        ("b...a", [(2, 3, 4)]),
        (",ij->j", [(), (2, 3)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    operands = [normal(*shape, seed=seed) if shape else np.float32(2) for seed, shape in enumerate(shapes)]
    result, expected = run("Einsum", *operands, equation=equation), np.einsum(equation, *operands)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_reductions_at_their_edges():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 1], [1000, 1000]])
    assert run("ReduceLogSumExp", x, constants=[[1]]).ravel().tolist() == [-np.inf, np.inf, pytest.approx(1000.69315)]
    assert run("ReduceProd", np.arange(1, 20), keepdims=0) == 121645100408832000
    assert run("ReduceL1", np.int32([-(2**24) - 1, 2]), keepdims=0) == 2**24 + 3
    assert run("ReduceSumSquare", np.float32([-3, 2]), noop_with_empty_axes=1).tolist() == [9, 4]
    x = normal(2, 3, 4)
    np.testing.assert_allclose(run("LogSoftmax", x, opset=11), special.log_softmax(x, (1, 2)), atol=1e-6)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("op_type", "keywords"),
    [
        ("RMSNormalization", {"constants": [normal(8)]}),
        ("LpNormalization", {}),
        ("LogSoftmax", {}),
        ("ReduceLogSumExp", {}),
        ("LRN", {"size": 3}),
    ],
)
def test_squares_and_sums_do_not_overflow_a_narrow_type(op_type, keywords, precision):
    x = normal(2, 4, 8) * 3000
    expected = run(op_type, x, **keywords)
    np.testing.assert_allclose(run(op_type, x, precision=precision, **keywords), expected, rtol=0.02, atol=0.01)
    narrow = {"constants": [each.astype(np.float16) for each in keywords.get("constants", ())]}
    assert np.isfinite(run(op_type, x.astype(np.float16), **keywords | narrow)).all()


def test_angles_from_positions_stay_f32_up_to_their_sines():
    nodes = [
        helper.make_node("Cast", ["positions"], ["p"], to=1),
        helper.make_node("Mul", ["p", "frequencies"], ["angles"]),
        helper.make_node("Sin", ["angles"], ["y"]),
    ]
    positions, frequencies = np.int64([[100_001], [4097]]), np.float32([1, 0.37])
    model = samebits.load(
        onnx_model(nodes, {"positions": positions}, {"frequencies": frequencies}), "cpu", precision="f16"
    )
    np.testing.assert_allclose(model.run(positions)["y"], np.sin(np.float32(positions) * frequencies), atol=1e-3)


@pytest.mark.parametrize(
    ("op_type", "shapes", "keywords", "message"),
    [
        ("Einsum", [(2, 3), (4, 5)], {"equation": "ij,jk"}, "sizes 3 and 4"),
        ("Einsum", [(2, 3)], {"equation": "ij->k"}, "must name axes"),
        ("Einsum", [(2, 3)], {"equation": "...ijk"}, "does not fit"),
        ("Einsum", [(2, 3)], {"equation": "i1"}, "not supported"),
        ("DepthToSpace", [(1, 6, 2, 2)], {"blocksize": 2}, "divides C"),
        ("SpaceToDepth", [(1, 1, 2, 2)], {"blocksize": 0}, "divides H and W"),
        ("Gelu", [(2,)], {"approximate": "sigmoid"}, "approximate must be"),
        ("Dropout", [(2,)], {"constants": [np.float32(0.5), np.bool_(True)]}, "training mode"),
        ("RotaryEmbedding", [(1, 2, 3, 8), (1, 2, 4), (1, 2, 4)], {}, r"must be \[1, 3, n\]"),
        ("Attention", [(1, 3, 8)] * 3, {}, "number of heads"),
    ],
)
def test_bad_nodes_are_explained(op_type, shapes, keywords, message):
    with pytest.raises(ArgumentError, match=message):
        run(op_type, *(normal(*shape) for shape in shapes), **keywords)
