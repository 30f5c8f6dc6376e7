import numpy as np
import pytest

from layouts import ArgumentError, Layout, Tensor
from layouts.dtypes import DTYPES, NUMPY
from layouts.dumps import parse_dump_name, read_dump, write_dump


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "format", "padding"),
    [((), "plain", None), ((0, 3), "plain", None), ((5,), "plain", 1), ((2, 17, 3, 2), "b_fs_yx_fsv16", [0, 1, 2, 0])],
)
def test_dumps_read_back(tmp_path, dtype, shape, format, padding):
    tensor = Tensor.from_array(np.arange(np.prod(shape)).reshape(shape).astype(NUMPY[dtype]), format, padding)
    binary, text = (read_dump(write_dump(tmp_path, "a_dst1", "dst0", tensor, text=text)) for text in (False, True))
    assert binary.layout == tensor.layout
    assert binary.raw().tobytes() == tensor.raw().tobytes()
    assert text.layout == tensor.layout.replace(padding=None)
    assert np.asarray(text).tobytes() == np.asarray(tensor).tobytes()


@pytest.mark.parametrize("gap", ["__", "_"])
def test_openvino_names_are_understood(gap):
    name = gap.join(["program1_network1_0_convolution_c1_dst0", "f16", "1_32_8_8", "b_fs_yx_fsv16.bin"])
    layout = Layout((1, 32, 8, 8), "f16", "b_fs_yx_fsv16")
    assert parse_dump_name(name) == ("program1_network1_0_convolution_c1", "dst0", layout)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_openvino_text_is_understood(tmp_path, encoding):
    header = "shape: [b:1, f:2, x:3, y:1, z:1, w:1, u:1, v:1] (count: 6, addr: 0x1, original format: b_fs_yx_fsv16)"
    path = tmp_path / "conv_dst0.txt"
    path.write_bytes(f"\ufeff{header}\r\n1.500000\r\n-nan(ind)\r\ninf\r\n4.0\r\n5.0\r\n6.0\r\n".encode(encoding))
    np.testing.assert_array_equal(np.asarray(read_dump(path)), [[[[1.5, np.nan, np.inf]], [[4, 5, 6]]]])


def text_dump(folder, x, format, body, ending=""):
    path = folder / "conv_dst0.txt"
    path.write_text(f"shape: [b:1, f:2, x:{x}, y:1] (count: {2 * x}, original format: {format}){ending}\n{body}\n")
    return np.asarray(read_dump(path)).tolist()


def test_text_in_logical_order_needs_no_known_format(tmp_path):
    assert text_dump(tmp_path, 2, "b_fs_yx_32fp", "1 2 3 4") == [[[[1, 2]], [[3, 4]]]]
    assert text_dump(tmp_path, 0, "bfyx", "Empty buffer") == [[[[]], [[]]]]


def test_raw_text_is_in_the_order_of_the_buffer(tmp_path):
    for format, body in (("byxf", "1 3 2 4"), ("b_fs_yx_fsv4", "1 3 0 0 2 4 0 0")):
        assert text_dump(tmp_path, 2, format, body, " raw data") == [[[[1, 2]], [[3, 4]]]]
    for format, body in (("b_fs_yx_32fp", "1 2 3 4"), ("bfyx", "0 1 2 0 3 4")):
        with pytest.raises(ArgumentError, match="raw data that cannot be placed"):
            text_dump(tmp_path, 2, format, body, " raw data")


def test_no_layer_name_leaves_the_folder_or_meets_another(tmp_path):
    layers = ["../up", "/etc/x", "a/b", "a+b", "a_b", "..\\up", "C:x", "\0", "", "é", "x" * 500, "y" + "x" * 500]
    paths = [write_dump(tmp_path / "dumps", layer, "src0", Tensor.zeros((1,))) for layer in layers]
    assert sorted(paths) == sorted((tmp_path / "dumps").iterdir())
    assert [parse_dump_name(path).layer for path in paths[:-2]] == layers[:-2]


@pytest.mark.parametrize("text", [False, True])
def test_a_short_file_is_refused(tmp_path, text):
    path = write_dump(tmp_path, "layer", "dst0", Tensor.zeros((4, 4)), text=text)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ArgumentError, match="cut short"):
        read_dump(path)


def typed_text(folder, dtype, *words, ending="\n"):
    path = folder / (f"x_dst0__{dtype}__{len(words)}__plain.txt" if dtype else "x_dst0.txt")
    path.write_text(f"shape: [b:{len(words)}] (count: {len(words)})\n" + "\n".join(words) + ending, encoding="utf-8")
    return np.asarray(read_dump(path)).ravel().tolist()


def test_integers_in_any_spelling_are_exact(tmp_path):
    words = "1.234e+03", "-1.5E1", "+7", "2.000000", "1200e-2", "9.007199254740993e15", "-9223372036854775808"
    assert typed_text(tmp_path, "i64", *words) == [1234, -15, 7, 2, 12, 2**53 + 1, -(2**63)]


def test_integers_without_a_dtype_are_not_rounded_to_f32(tmp_path):
    assert typed_text(tmp_path, None, "123456789.000000", "1.000000") == [123456789, 1]
    assert typed_text(tmp_path, None, f"{np.float32(3e38):.6f}", "0.5") == [np.float32(3e38), 0.5]


@pytest.mark.parametrize(
    ("dtype", "word", "fault"),
    [
        *(("i32", word, "is no i32") for word in ("1.5", "1e-3", "nan", "-nan(ind)", "inf", "1e999999999", "3e9")),
        ("u8", "-1", "is no u8"),
        ("f16", "70000", "is too large for f16"),
        (None, "1e39", "is too large for f32"),
        *(("f32", word, "is no number") for word in ("1,5", "1_000", "1.5(", "1.234.567", "\u0661")),
        ("i32", "1.234.567", "is no number"),
    ],
)
def test_a_value_that_would_be_misread_is_refused_with_its_line(tmp_path, dtype, word, fault):
    with pytest.raises(ArgumentError, match=f"line 3: '.*' {fault}"):
        typed_text(tmp_path, dtype, "1", word, "2")


def test_text_that_ends_inside_its_last_value_is_refused(tmp_path):
    assert typed_text(tmp_path, "f32", "1.500000", "12.250000", ending="") == [1.5, 12.25]
    assert typed_text(tmp_path, "f32", "1.5", "12", ending="") == [1.5, 12]
    for cut in ("12.2", "1"):
        with pytest.raises(ArgumentError, match="cut short"):
            typed_text(tmp_path, "f32", "1.500000", cut, ending="")
