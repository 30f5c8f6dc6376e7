import numpy as np
import pytest

import gpu
import refimpl
from layouts import ArgumentError, ArgumentTypeError
from opspec import Quantize
from tests.helpers import dirty, fuzz, raw_bytes

LEAST = np.iinfo(np.int64).min


@pytest.mark.slow
@pytest.mark.parametrize("family", range(7))
def test_fuzz(family):
    assert {"runs", "general"} <= fuzz("elementwise", family, 10)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x0 // x1", [-4, -4, 0, LEAST]),
        ("div(x0, x1)", [-3, -3, 0, LEAST]),
        ("x0 % x1", [1, -1, 0, 0]),
        ("rem(x0, x1)", [-1, 1, 0, 0]),
    ],
)
def test_integer_division_never_traps(ops, expression, expected):
    assert ops.elementwise(expression, np.array([-7, 7, 5, LEAST]), np.array([2, -2, 0, -1])).tolist() == expected


def test_a_conversion_keeps_the_rounding_between_two_steps(ops):
    x, one = np.float16([2048]), np.float16([1])
    assert ops.elementwise("x0 + x1 + x1", x, one).tolist() == [2050]
    assert ops.elementwise("f16(x0 + x1) + x1", x, one).tolist() == [2048]


def test_where_moves_bits_and_arithmetic_gives_one_nan(ops):
    x = np.uint16([0x7C01, 0xFE55]).view(np.float16)
    assert raw_bytes(ops.elementwise("where(i0 < 5, x0, x0)", x)) == x.tobytes()
    assert ops.elementwise("x0 + x0", x).view(np.uint16).tolist() == [0x7FFF, 0x7FFF]


def test_a_broadcast_operand_leaves_tail_lanes_zero(ops):
    x = dirty(np.ones((1, 17, 1, 2), np.float16), "b_fs_yx_fsv16")
    result = ops.elementwise("x0 + x1", x, np.arange(17, dtype=np.float16).reshape(17, 1, 1))
    assert np.asarray(result)[0, :, 0, 1].tolist() == list(range(1, 18))
    assert np.count_nonzero(result.raw()) == 34


def test_indented_lines_and_a_mask():
    expression = """
        doubled = x1 * 2
        where(x0, doubled, -1)
    """
    assert refimpl.elementwise(expression, np.array([True, False]), np.float32([3, 4])).tolist() == [6, -1]


def test_default_dtypes():
    half, byte, signed = np.float16([1]), np.uint8([200]), np.int8([100])
    assert refimpl.elementwise("x0 * x1 + 0.5", half, byte).dtype == np.float16
    assert refimpl.elementwise("x0 + x1", half, np.float32([1])).dtype == np.float32
    assert refimpl.elementwise("x0 + x1", byte, signed).tolist() == [300]
    assert refimpl.elementwise("x0 + x0", byte, dtype="u8").tolist() == [255]
    assert refimpl.elementwise("x0 > 0", half).dtype == np.uint8
    assert refimpl.elementwise("x0 / 8", byte, post=Quantize(0.5)).tolist() == [50]
    assert refimpl.elementwise("i0 * 2", shape=(3,)).tolist() == [0, 2, 4]


def test_new_literals_and_shapes_cost_no_build():
    gpu.elementwise("x0 * 2.0 + 2.0", np.ones(3, np.float32))
    programs = len(gpu.backend.device.programs)
    assert gpu.elementwise("x0 * 3.0 + -1.5", np.ones((5, 7), np.float32)).max() == 1.5
    assert len(gpu.backend.device.programs) == programs


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("x0 +", ArgumentError, "cannot be read"),
        ("(" * 5000, ArgumentError, "cannot be read"),
        ("+".join(["x0"] * 3000), ArgumentError, "cannot be read|more than"),
        ("", ArgumentError, "then a value"),
        ("x0 = 1; x0", ArgumentError, "new names"),
        ("x2", ArgumentError, r"x2 is not an operand.*\[x0, x1\]"),
        ("x0 ** 2", ArgumentError, "is not supported"),
        ("x0.T", ArgumentError, "is not supported"),
        ("tan(x0)", ArgumentError, "no function tan"),
        ("min(x0)", ArgumentError, "takes 2 arguments"),
        ("x0 // 2", ArgumentTypeError, "takes integers"),
        ("x0 + i1", ArgumentError, "i1 is out of range"),
        ("x0[0, 0]", ArgumentError, "one integer index for each"),
        ("x0[0]", ArgumentError, "give shape="),
        ("x0 + x1[0]", ArgumentError, "x1 is empty"),
        ("x0 + x1", ArgumentError, r"\[3\] and \[0\] do not broadcast"),
        (len, ArgumentTypeError, "must be text"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_expressions_are_refused(ops, expression, error, message):
    with pytest.raises(error, match=f"^elementwise: .*({message})"):
        ops.elementwise(expression, np.ones(3, np.float32), np.ones(0, np.float32))
