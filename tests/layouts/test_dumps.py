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
