"""4-bit and blocked weights: DequantizeLinear, MatMulNBits and GatherBlockQuantized."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnxruntime.quantization import QuantFormat
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer
from torch import nn

import samebits
from layouts import ArgumentError
from tests.graph_helpers import launched, normal
from tests.helpers import raw_bytes
from tests.samebits.quantized_models import by_onnxruntime, cosine, exported, kinds, model_of, result_of

TOKENS = np.int64([[3, 0, 9], [-1, 4, 4]])


def weight_only(form, depth=64, kinds=("MatMul",), **settings):
    model = exported(lambda: nn.Sequential(nn.Embedding(10, depth), nn.Linear(depth, 7)), TOKENS % 10)
    model = onnx.version_converter.convert_version(model, 21)
    model.ir_version = 10
    config = DefaultWeightOnlyQuantConfig(block_size=32, quant_format=form, op_types_to_quantize=kinds, **settings)
    quantizer = MatMulNBitsQuantizer(model, bits=settings.get("bits", 4), algo_config=config)
    quantizer.process()
    return quantizer.model.model


def code_types(source, **options):
    """Of the weights of each product, with None for floats."""
    model = samebits.load(source, "cpu", **options)
    model.plan()
    (executable,) = model._executables.values()
    return [step.op.code_type for step in executable.trace.steps if step.op.name == "matmul"]


@pytest.mark.parametrize(
    ("form", "settings", "code_type"),
    [
        (QuantFormat.QOperator, {"is_symmetric": True}, "u4"),
        (QuantFormat.QOperator, {"depth": 80}, "u4"),
        (QuantFormat.QOperator, {"depth": 41}, None),
        (QuantFormat.QOperator, {"depth": 96, "bits": 8}, "u8"),
        (QuantFormat.QOperator, {"depth": 96, "bits": 2}, "u4"),
        (QuantFormat.QDQ, {"is_symmetric": True}, "i4"),
        (QuantFormat.QDQ, {"depth": 80}, "u4"),
        (QuantFormat.QDQ, {"depth": 41}, None),
    ],
)
def test_weights_stay_compressed_and_agree_with_onnxruntime(form, settings, code_type):
    model = weight_only(form, **settings)
    assert ("DequantizeLinear" if form is QuantFormat.QDQ else "MatMulNBits") in kinds(model)
    np.testing.assert_allclose(result_of(model, TOKENS), by_onnxruntime(model, TOKENS), atol=1e-5)
    assert code_types(model) == [code_type]


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_an_embedding_is_dequantized_after_the_gather(ops, is_symmetric):
    model = weight_only(QuantFormat.QOperator, kinds=("MatMul", "Gather"), is_symmetric=is_symmetric)
    assert "GatherBlockQuantized" in kinds(model)
    np.testing.assert_allclose(result_of(model, TOKENS, ops), by_onnxruntime(model, TOKENS), atol=1e-5)


def test_reduced_precision_keeps_4_bit_weights():
    model = weight_only(QuantFormat.QOperator)
    assert code_types(model, precision="f16") == ["u4"]
    assert cosine(result_of(model, TOKENS, precision="f16"), by_onnxruntime(model, TOKENS)) > 0.9999


def integers(shape, dtype, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


@pytest.mark.parametrize("floats", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("dtype", "axis", "block_size", "transposed", "code_type"),
    [
        (ml_dtypes.int4, 0, 16, 0, "i4"),
        (ml_dtypes.uint4, 1, 16, 1, "u4"),
        (ml_dtypes.int4, 1, 0, 0, "i4"),
        (np.int8, 0, 16, 0, "i8"),
        (np.uint8, 1, 32, 1, "u8"),
        (ml_dtypes.int4, 1, 16, 0, None),
        (ml_dtypes.int4, 0, 0, 0, None),
        (ml_dtypes.int4, 0, 8, 0, None),
    ],
)
def test_compressed_weights_have_the_bits_of_the_floats(floats, dtype, axis, block_size, transposed, code_type):
    x, codes = normal(3, 32, dtype=floats), integers((32, 32), dtype)
    shape = [32 // block_size if n == axis else 32 for n in range(2)] if block_size else [32]
    scales, zeros = normal(*shape, dtype=floats, seed=1), integers(shape, dtype, 2)
    spread = [np.repeat(p, block_size, axis) if block_size else np.expand_dims(p, 1 - axis) for p in (scales, zeros)]
    weights = ((codes.astype("f4") - spread[1].astype("f4")) * spread[0].astype("f4")).astype(floats)
    nodes = [
        make_node("DequantizeLinear", ["codes", "scales", "zeros"], ["w"], axis=axis, block_size=block_size),
        make_node("Gemm", ["x", "w"], ["y"], transB=transposed),
    ]
    model = model_of(nodes, {"x": x}, {"codes": codes, "scales": scales, "zeros": zeros}, 0)
    assert raw_bytes(result_of(model, x)) == raw_bytes(result_of(model_of(nodes[1:], {"x": x}, {"w": weights}, 0), x))
    assert code_types(model) == [code_type]
    assert launched(samebits.load(model, "cpu").plan()) == ["matmul"]


def n_bits(names, constants, **attributes):
    node = make_node("MatMulNBits", ["x", "b", "scales", *names], ["y"], domain="com.microsoft", **attributes)
    return model_of([node], {"x": (2, 48)}, {"b": integers((5, 3, 8), np.uint8), "scales": normal(15)} | constants)


@pytest.mark.parametrize(
    ("names", "constants"),
    [
        (["zeros"], {"zeros": normal(15) + 8}),
        (["", "groups"], {"groups": np.arange(48, dtype=np.int32) % 3}),
        (["", "", "bias"], {"bias": normal(5)}),
    ],
)
def test_the_optional_inputs_of_matmul_n_bits(names, constants):
    model, x = n_bits(names, constants, K=48, N=5, block_size=16), normal(2, 48)
    np.testing.assert_allclose(result_of(model, x), by_onnxruntime(model, x), atol=1e-4)


def test_group_indices_choose_the_zero_points_too():
    """onnxruntime 1.32 takes 8 for every packed zero point here, against its own definition of the op."""
    packed, groups, x = integers((5, 2), np.uint8), np.arange(48, dtype=np.int32) % 3, normal(2, 48)
    floats = np.float32(np.stack([packed & 15, packed >> 4], -1).reshape(5, 4)[:, :3])
    ours, theirs = (
        n_bits(["zeros", "groups"], {"zeros": zeros, "groups": groups}, K=48, N=5, block_size=16)
        for zeros in (packed, floats)
    )
    np.testing.assert_allclose(result_of(ours, x), by_onnxruntime(theirs, x), atol=1e-4)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"bits": 3}, "3 bits"), ({"block_size": 0}, "block size"), ({"N": 6}, "cannot become"), ({"K": -1}, "K must be")],
)
def test_matmul_n_bits_refuses_what_does_not_fit(attributes, message):
    with pytest.raises(ArgumentError, match=message):
        samebits.load(n_bits([], {}, **{"K": 48, "N": 5, "block_size": 16} | attributes), "cpu").plan()


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("names", [[], ["zeros"]])
def test_a_table_of_packed_bytes(bits, names):
    inputs, attributes = ["codes", "x", "scales", *names], {"bits": bits, "block_size": 16, "quantize_axis": 1}
    node = make_node("GatherBlockQuantized", inputs, ["y"], domain="com.microsoft", **attributes)
    constants = {"codes": integers((10, 8 * bits), np.uint8), "scales": normal(10, 4)}
    model = model_of([node], {"x": TOKENS}, constants | {name: integers((10, bits // 2), np.uint8) for name in names})
    np.testing.assert_array_equal(result_of(model, TOKENS), by_onnxruntime(model, TOKENS))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_quantizing_saturates_to_4_bits(dtype):
    nodes = [
        make_node("Identity", ["given"], ["zero"]),
        make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"]),
        make_node("DequantizeLinear", ["codes", "scale", "zero"], ["y"]),
    ]
    x, limits = normal(4, 8) * 3, ml_dtypes.iinfo(dtype)
    model = model_of(nodes, {"x": x}, {"scale": np.float32(0.25), "given": np.array(3).astype(dtype)})
    np.testing.assert_array_equal(result_of(model, x), (np.clip(np.rint(x * 4) + 3, limits.min, limits.max) - 3) / 4)


def test_a_cast_to_the_type_of_a_4_bit_tensor_is_refused():
    model = model_of(
        [make_node("CastLike", ["x", "like"], ["y"])], {"x": (2,)}, {"like": integers(2, ml_dtypes.int4)}, 0
    )
    with pytest.raises(ArgumentError, match="4-bit inputs are not supported"):
        samebits.load(model, "cpu")


def test_too_few_scales_are_refused():
    node = make_node("DequantizeLinear", ["x", "scales"], ["y"], block_size=2)
    model = model_of([node], {"x": integers((2, 8), np.int8)}, {"scales": normal(2, 3)}, TensorProto.FLOAT)
    with pytest.raises(ArgumentError, match=r"shape \[2, 3\]; give \[2, 4\]"):
        samebits.load(model, "cpu").plan()
