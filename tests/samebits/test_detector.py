"""A YOLO26-shaped detector, and its post-processing alone, as exported."""

from functools import cache

import numpy as np
import onnxruntime
import pytest

import gpu
import samebits
from benchmarks.detector import detector, post_processing
from benchmarks.quantized import with_int8_convs
from tests.graph_helpers import launched


def uniform(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_post_processing_equals_onnxruntime_in_few_launches(ops):
    exported, pred = post_processing(), uniform(1, 84, 8400)
    model = samebits.load(exported, ops)
    (theirs,) = onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"pred": pred})
    assert model.run(pred)["det"].tobytes() == theirs.tobytes()
    assert launched(model.plan()) == ["reduce", "topk", "elementwise", "topk", "elementwise"]
    assert model.plan().launches <= 7


def test_the_detector_agrees_with_onnxruntime():
    """Scores that differ only by rounding may change places, so each detection is matched to its nearest."""
    x = uniform(2, 3, 128, 160)
    ours, (theirs,) = (
        samebits.load(detector(), "cpu").run(x)["det"],
        onnxruntime.InferenceSession(detector().SerializeToString()).run(None, {"x": x}),
    )
    np.testing.assert_allclose(ours[..., 4], theirs[..., 4], rtol=1e-4)
    assert abs(ours[:, :290, None] - theirs[:, None]).max(-1).min(-1).max() < 1e-3


@cache
def single_runs():
    return [samebits.load(detector(), "cpu").run(image[None])["det"].tobytes() for image in uniform(8, 3, 128, 128)]


@pytest.mark.slow
def test_each_image_of_any_batch_has_the_bits_of_a_fresh_single_run(ops):
    images, model = uniform(8, 3, 128, 128), samebits.load(detector(), ops, disable="specialize")
    for batch in (slice(0, 8), slice(3, 4), slice(2, 7), slice(0, 8)):
        assert [each.tobytes() for each in model.run(images[batch])["det"]] == single_runs()[batch]
    assert model.plan(images).warnings == []


@pytest.mark.parametrize("options", [{}, {"precision": "f16"}], ids=["f32", "f16"])
def test_passes_change_no_bit_of_the_detector(options):
    x, (fused, plain) = (
        uniform(1, 3, 128, 128),
        (samebits.load(detector(), "cpu", optimize=on, **options) for on in (1, 0)),
    )
    assert fused.run(x)["det"].tobytes() == plain.run(x)["det"].tobytes()
    rows = fused.plan(x).rows
    assert sum("silu" in row.post for row in rows if row.op == "conv") == 87
    assert sum(len(row.inputs) == 2 for row in rows if row.op == "conv") == 20
    assert len(launched(fused.plan(x))) <= 135


@pytest.mark.slow
def test_the_int8_detector_runs_on_the_integer_kernels(ops):
    x = uniform(1, 3, 128, 128)
    quantized = with_int8_convs(detector(), [{"x": x}])
    # The fast convolutions have tests of their own, and would double the time that PoCL takes to build this model.
    model = samebits.load(quantized, gpu.on(variants={"conv": "general"}) if ops.name == "gpu" else ops)
    assert [row.inputs[0].dtype for row in model.plan(x).rows if row.op == "conv"] == ["u8"] * 102
    assert model.run(x)["det"].tobytes() == samebits.load(quantized, "cpu", optimize=False).run(x)["det"].tobytes()
