"""What FakeQuantize and NNCF's weights mean."""

import io

import numpy as np
import pytest
from onnx import helper

import samebits
from tests.graph_helpers import normal, onnx_model
from tests.helpers import raw_bytes
from tests.samebits.openvino.helpers import TINY_INT8, assert_close, by_openvino, by_samebits, openvino, saved
from tests.samebits.openvino.helpers import opset as o

f32, i64 = np.float32, np.int64
RANDOM = np.random.default_rng(0)
X, IMAGES = normal(2, 4, 5, 6), 4 * normal(3, 3, 8, 8)
STEP = f32(1 / 64)  # so that every range is exact, and OpenVINO finds the same levels
STEPS, ZEROS = f32([1, 2, 4, 0.5]).reshape(4, 1, 1) * STEP, f32([0, 100, 31, 255]).reshape(4, 1, 1)
ONE = [1, 1]


def faked(x, step=STEP, zero=100, levels=256):
    low, high = f32(-zero * step), f32((levels - 1 - zero) * step)
    return o.fake_quantize(x, low, high, low, high, levels)


def compressed(shape, scale_shape, has_zero_points=False):
    """As NNCF writes weights."""
    random, dtype = np.random.default_rng(1), np.uint8 if has_zero_points else np.int8
    codes = o.convert(o.constant(random.integers(0, 256, shape).astype(dtype)), f32)
    if has_zero_points:
        codes = o.subtract(codes, o.convert(o.constant(random.integers(0, 256, scale_shape).astype(dtype)), f32))
    return o.multiply(codes, f32(random.uniform(0.01, 0.02, scale_shape)))


def conv(x, weights=None):
    weights = compressed((3, 4, 3, 3), (3, 1, 1, 1)) if weights is None else weights
    return o.convolution(x, weights, ONE, ONE, ONE, ONE)


def grouped(x, weights):
    return o.group_convolution(x, weights, [2, 1], [1, 0], [2, 1], ONE)


def products(plan):
    return [row for row in plan.rows if row.op in ("conv", "deconv", "matmul")]


def checked_plan(folder, build):
    path = saved(folder, build, X)
    model = samebits.load(path, "cpu")
    assert_close(*by_samebits(model, X), *by_openvino(path, X))
    return model.plan(X)


INTEGER_FORMS = {
    "asymmetric": lambda x: conv(faked(x)),
    "symmetric": lambda x: conv(faked(x, zero=128)),
    "255 levels": lambda x: conv(faked(x, zero=127, levels=255)),
    "16 levels": lambda x: conv(faked(x, 16 * STEP, 3, 16)),
    "weights with zero points": lambda x: conv(faked(x), compressed((3, 4, 3, 3), (3, 1, 1, 1), True)),
    "weights behind a FakeQuantize": lambda x: conv(faked(x), faked(normal(4, 4, 3, 3), STEPS[..., None], 127, 255)),
    "spelled out": lambda x: conv(
        o.multiply(
            o.subtract(
                o.convert(o.convert(o.fake_quantize(x, *f32([-2, 1.984375, 0, 255]), 256), np.uint8), f32), f32(128)
            ),
            STEP,
        )
    ),
    "grouped": lambda x: grouped(faked(x), compressed((2, 3, 2, 3, 3), (2, 3, 1, 1, 1), True)),
    "grouped by a reshape": lambda x: grouped(
        faked(x), o.reshape(compressed((6, 2, 3, 3), (6, 1, 1, 1)), i64([2, 3, 2, 3, 3]), False)
    ),
    "depthwise, a scale for each feature": lambda x: grouped(
        faked(x, STEPS), compressed((4, 1, 1, 3, 3), (4, 1, 1, 1, 1))
    ),
    "depthwise, a range for each feature": lambda x: grouped(
        o.max_pool(faked(x, STEPS, ZEROS), ONE, ONE, [0, 0], [0, 0], [2, 2]).output(0),
        compressed((4, 2, 1, 3, 3), (4, 2, 1, 1, 1), True),
    ),
    "depthwise behind a split": lambda x: grouped(
        o.variadic_split(faked(x, STEPS, ZEROS), i64(1), i64([1, 3])).output(1), compressed((3, 1, 1, 3, 3), ())
    ),
    "transposed": lambda x: o.convolution_backprop_data(faked(x), compressed((4, 3, 2, 2), (1, 3, 1, 1)), [2, 2]),
    "transposed, grouped": lambda x: o.group_convolution_backprop_data(
        faked(x), compressed((2, 2, 3, 2, 2), (2, 1, 3, 1, 1)), [2, 2]
    ),
    "matmul": lambda x: o.add(o.matmul(faked(x), compressed((3, 6), (3, 1)), False, True), normal(1, 1, 1, 3)),
    "two activations": lambda x: o.matmul(faked(x), o.transpose(faked(x, zero=128), i64([0, 1, 3, 2])), False, False),
    "behind a pad": lambda x: conv(o.pad(faked(x), i64([0, 0, 1, 2]), i64([0, 0, 1, 0]), "constant", f32(0))),
    "behind movement": lambda x: conv(
        o.concat(
            [
                o.reshape(o.unsqueeze(o.roll(faked(x), i64(1), i64(2)), i64([0])), i64([2, 4, 6, 5]), False),
                o.slice(
                    o.interpolate(faked(o.relu(x)), i64([9, 5]), "nearest", "sizes", axes=i64([2, 3])),
                    i64([1]),
                    i64([8]),
                    i64([2]),
                    i64([2]),
                ),
            ],
            2,
        )
    ),
}
FLOAT_FORMS = {
    "0 is not one of its levels": lambda x: conv(faked(x, zero=100.25)),
    "its 1024 levels do not fit in 8 bits": lambda x: conv(faked(x, levels=1024)),
    "its ranges are not constants": lambda x: conv(
        o.fake_quantize(x, f32(-1), o.reduce_max(x, i64([0, 1, 2, 3])), f32(0), f32(1), 16)
    ),
    "can leave the sum only of a depthwise": lambda x: conv(faked(x, STEPS)),
    "along an axis other than the features": lambda x: conv(faked(x, f32([1, 2, 4, 1, 2, 4]) * STEP)),
    "joins codes of different ranges": lambda x: conv(o.concat([faked(x), faked(x, zero=99)], 2)),
    "its weights are not 8-bit codes": lambda x: conv(faked(x), o.constant(normal(3, 4, 3, 3))),
    "the range of its weights changes inside a sum": lambda x: conv(faked(x), compressed((3, 4, 3, 3), (3, 4, 1, 1))),
    "its first operand is not 8-bit codes": lambda x: o.matmul(x, compressed((3, 6), (3, 1), True), False, True),
}


@pytest.mark.parametrize("name", INTEGER_FORMS)
def test_integer_forms(tmp_path, name):
    plan = checked_plan(tmp_path, INTEGER_FORMS[name])
    (product,) = products(plan)
    assert product.inputs[0].dtype in ("i8", "u8")
    assert "float" not in " ".join(product.notes)


@pytest.mark.parametrize("reason", FLOAT_FORMS)
def test_the_plan_says_why_there_is_no_integer_form(tmp_path, reason):
    plan = checked_plan(tmp_path, FLOAT_FORMS[reason])
    assert [product.inputs[0].dtype for product in products(plan)] == ["f32"]
    assert reason in str(plan)


def test_a_reversed_range_follows_the_definition_and_not_the_plugin(tmp_path):
    x = f32([-999, -3.2, 7.9, 999]) * STEP
    model = samebits.load(saved(tmp_path, lambda x: faked(x, -STEP), x), "cpu")  # from 100 steps down to -155
    assert (by_samebits(model, x)[0] / STEP).tolist() == [100, -3, 8, -155]
    assert "a range is reversed" in str(model.plan(x))


def test_a_tie_goes_to_the_even_level_and_not_to_the_even_distance_from_0(tmp_path, ops):
    x = f32([-3.5, -2.5, -0.5, 0.5, 1.5, 999, np.nan]) * STEP
    model = samebits.load(saved(tmp_path, lambda x: faked(x, zero=3), x), ops)
    assert (by_samebits(model, x)[0] / STEP).tolist() == [-3, -3, -1, 1, 1, 252, 0]


@pytest.mark.parametrize(("zero", "dtype"), [(100.0009, "u8"), (100.0012, "f32")])
def test_how_near_a_zero_point_must_be(tmp_path, zero, dtype):
    model = samebits.load(saved(tmp_path, lambda x: conv(faked(x, zero=zero)), X), "cpu")
    assert products(model.plan(X))[0].inputs[0].dtype == dtype


@pytest.mark.parametrize("precision", [None, "f16"])
def test_the_same_bits_as_the_onnx_file(tmp_path, precision):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "step", "zero"], ["data"]),
        helper.make_node("DequantizeLinear", ["w", "scales"], ["weights"], axis=0),
        helper.make_node("Conv", ["data", "weights", "bias"], ["a"], pads=[1] * 4),
        helper.make_node("Conv", ["a", "floats", "bias"], ["y"]),
    ]
    constants = {"step": STEP, "zero": np.uint8(100), "w": RANDOM.integers(-127, 128, (3, 4, 3, 3), np.int8)}
    constants |= {"scales": f32([0.01, 0.02, 0.03]), "bias": normal(3), "floats": normal(3, 3, 1, 1)}
    proto = onnx_model(nodes, {"x": X}, constants)
    converted = openvino.convert_model(io.BytesIO(proto.SerializeToString()))
    openvino.save_model(converted, tmp_path / "m.xml", compress_to_fp16=False)
    models = (samebits.load(source, "cpu", precision=precision) for source in (tmp_path / "m.xml", proto))
    ours, theirs = (raw_bytes(model.run({"x": X})["y"]) for model in models)
    assert ours == theirs


@pytest.mark.slow
def test_nncfs_model_runs_on_integers_with_every_fake_quantize_fused(ops):
    model = samebits.load(TINY_INT8, ops)
    plan = model.plan(IMAGES)
    assert [row.inputs[0].dtype for row in products(plan)] == ["u8"] * 7
    assert [row.node for row in plan.rows if row.op == "reorder" and "quantize" in row.post] == ["x/fq_output_0"]
    plain = samebits.load(TINY_INT8, "cpu", optimize=False)
    alone = np.concatenate([plain.run(image[None])["y"] for image in IMAGES])
    assert raw_bytes(model.run(IMAGES)["y"]) == raw_bytes(alone)
    errors = np.abs(alone - by_openvino(TINY_INT8, IMAGES)[0])
    assert np.median(errors) < 1e-5  # a value next to a tie may take the other code
    assert errors.max() < 0.05 * np.abs(alone).max()


def test_reduced_precision_keeps_the_integer_ops():
    model = samebits.load(TINY_INT8, "cpu", precision="bf16")
    assert [row.inputs[0].dtype for row in products(model.plan(IMAGES))] == ["u8"] * 7
    plain = samebits.load(TINY_INT8, "cpu", precision="bf16", optimize=False)
    assert raw_bytes(model.run(IMAGES)["y"][1:2]) == raw_bytes(plain.run(IMAGES[1:2])["y"])
