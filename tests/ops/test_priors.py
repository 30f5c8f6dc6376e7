import numpy as np
import pytest

import gpu
import refimpl
from layouts import ArgumentError, ArgumentTypeError
from tests.helpers import fuzz
from tests.openvino_peer import folded_by_openvino
from validation.cases.dice import Dice
from validation.ops import prior_box, prior_box_clustered


def test_the_order_of_boxes(ops):
    boxes = ops.prior_box((2, 2), (100, 200), min_size=30, max_size=60, aspect_ratio=2, flip=True)
    assert boxes.shape == (2, 4 * 2 * 2 * 4)
    np.testing.assert_allclose(
        boxes[0, :8], [0.175, 0.1, 0.325, 0.4, 0.143934, 0.037868, 0.356066, 0.462132], atol=1e-6
    )
    assert (boxes[1] == np.float32(0.1)).all()


def test_each_call_takes_its_own_grid(ops):
    np.testing.assert_allclose(ops.prior_box((1, 1), (100, 200), min_size=20)[0], [0.45, 0.4, 0.55, 0.6], atol=1e-6)
    wider = ops.prior_box(gpu.to_device(np.array([1, 2])), np.array([100, 200]), min_size=20)
    np.testing.assert_allclose(wider[0], [0.2, 0.4, 0.3, 0.6, 0.7, 0.4, 0.8, 0.6], atol=1e-6)
    assert ops.prior_box((0, 3), (100, 200), min_size=20).shape == (2, 0)


def test_clustered_boxes_and_variances(ops):
    boxes = ops.prior_box_clustered((1, 2), (100, 200), width=120, height=20, clip=True, variance=(1, 2, 3, 4))
    np.testing.assert_allclose(boxes, [[0, 0.4, 0.55, 0.6, 0.45, 0.4, 1, 0.6], [1, 2, 3, 4] * 2], atol=1e-6)


@pytest.mark.parametrize("cases", [prior_box, prior_box_clustered], ids=["prior_box", "prior_box_clustered"])
def test_means_what_openvino_means(cases):
    opset, name = pytest.importorskip("openvino.opset8"), cases.__name__.rpartition(".")[2]
    factory = pytest.importorskip("openvino.utils.node_factory").NodeFactory("opset8")
    grid, image = np.array([3, 4]), np.array([120, 250])
    for seed in range(60):
        attributes = cases.attributes(Dice(seed)) | {"variance": (0.1, 0.1, 0.2, 0.2)}
        if "fixed_size" in attributes:  # with more than this, OpenVINO's count of the boxes differs from what it writes
            attributes |= {name: attributes[name][:1] for name in ("fixed_size", "density", "fixed_ratio")}
            attributes |= {"scale_all_sizes": True, "step": 0} | (
                {"aspect_ratio": ()} if attributes["fixed_ratio"] else {}
            )
        elif not attributes.get("scale_all_sizes", True):
            attributes["max_size"] = ()
        theirs = {
            key: ([float(item) for item in value] if isinstance(value, tuple) else value)
            for key, value in attributes.items()
        }
        theirs |= {key: float(value) for key, value in theirs.items() if key.startswith(("step", "offset"))}
        # The factory takes the steps of 0 and -1, which OpenVINO's Python wrappers refuse.
        node = factory.create(name.title().replace("_", ""), [opset.constant(grid), opset.constant(image)], theirs)
        expected = folded_by_openvino(node)
        result = getattr(refimpl, name)(grid, image, **attributes)
        np.testing.assert_allclose(result, expected, atol=1e-5, err_msg=str(attributes))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("prior_box", {}, "either min_size or fixed_size"),
        ("prior_box", {"min_size": 8, "fixed_size": 8, "density": 1}, "either min_size or fixed_size"),
        ("prior_box", {"min_size": (8, 9), "max_size": 20}, "max_size has 1 values"),
        ("prior_box", {"fixed_size": (8, 9), "density": 2}, "density has 1 values"),
        ("prior_box", {"fixed_size": 8, "density": 1.5}, "density must hold whole numbers"),
        ("prior_box", {"min_size": 8, "aspect_ratio": 0}, "aspect_ratio must hold numbers above 0"),
        ("prior_box", {"min_size": np.nan}, "min_size must be finite"),
        ("prior_box", {"min_size": 8, "step": -1}, "step must be at least 0"),
        ("prior_box", {"min_size": 8, "variance": (1, 2)}, "variance has 2 values"),
        ("prior_box", {"min_size": 8, "grid": (2, 2, 2)}, r"grid must be \[height, width\]"),
        ("prior_box", {"min_size": 8, "image": (0, 2)}, "image must be at least 1"),
        ("prior_box", {"min_size": 8, "grid": (10**7, 10**7)}, "too large to allocate"),
        ("prior_box_clustered", {"width": (8, 9), "height": 8}, "width has 2 values and height 1"),
        ("prior_box_clustered", {"width": 8, "height": 8, "step_w": -2}, "step_w must be at least 0"),
    ],
)
def test_bad_arguments_are_refused(ops, name, options, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=f"^{name}: .*{message}"):
        getattr(ops, name)(**{"grid": (2, 2), "image": (10, 10)} | options)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["prior_box", "prior_box_clustered"])
def test_fuzz(op):
    assert "general" in fuzz(op, 0, 40)
