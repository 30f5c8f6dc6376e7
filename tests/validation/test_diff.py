"""`samebits-validate diff` on tensors, dump folders and another engine's dumps."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest

import samebits
from layouts import Tensor
from layouts.dumps import write_dump
from tests.validation.diff_helpers import RANDOM, X, diff, other_engine, saved_model, wrong_tail


@pytest.fixture
def model(tmp_path):
    return saved_model(tmp_path)


def test_formats_and_padding_make_no_difference(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(">f4"))
    dump = write_dump(tmp_path, "x", "dst0", Tensor.from_array(X, "b_fs_yx_fsv16", [0, (3, 0), 1, 1]))
    assert diff(tmp_path / "x.npy", dump) == (0, "the same bits\n")


def test_it_says_and_draws_where_tensors_differ(tmp_path):
    image = pytest.importorskip("PIL.Image")
    changed = X.copy()
    changed[:, 16:, :, -1] += 1
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", changed)
    status, printed = diff(tmp_path / "a.npy", tmp_path / "b.npy", "--draw", "--picture", tmp_path / "map.png")
    assert status == 1
    for expected in ("24 of 960 values differ", "first at [0, 16, 0, 7]", "length 20: at 16-19", "length 8: at 7"):
        assert expected in printed
    assert printed.count("\n  .......-") == 6
    assert printed.count("\n  " + ".......#" * 6) == 4
    with image.open(tmp_path / "map.png") as picture:
        assert picture.getpixel((530, 280)) != picture.getpixel((40, 280))


@pytest.mark.parametrize(
    ("a", "b", "options", "status"),
    [
        (np.float32(0.0), np.float32(-0.0), (), 1),
        (np.float32(0.0), np.float32(-0.0), ("--ulps", 1), 0),
        (np.float16([1, 2]), np.float16([1.002, 2]), ("--ulps", 1), 1),
        (np.float16([1, 2]), np.float16([1.002, 2]), ("--ulps", 2), 0),
        (np.float32([0, 100]), np.float32([0.09, 100]), ("--rtol", 1e-3), 0),
        (np.float32([0, 100]), np.float32([0.09, 100]), ("--atol", 0.05), 1),
        (np.float32([1]), np.float32([np.nan]), ("--atol", 1e30), 1),
        (X, X.astype(np.float16), (), 0),
        (np.float64([1, 2]), np.float64([1, 2 + 1e-12]), (), 1),
        (np.int64([2**60]), np.int64([2**60 + 1]), (), 1),
        (np.int8([-1, 3]), np.uint8([255, 3]), (), 1),
        (np.array([True, False]), np.uint16([[1, 0]]), (), 0),
        (np.zeros((0, 3), np.float32), np.zeros((0, 3), np.float32), ("--draw",), 0),
    ],
)
def test_what_counts_as_a_difference(tmp_path, a, b, options, status):
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    assert diff(tmp_path / "a.npy", tmp_path / "b.npy", *options)[0] == status


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    ],
)
def test_text_dumps_as_people_save_them(tmp_path, saved):
    np.save(tmp_path / "x.npy", X)
    text = write_dump(tmp_path, "x", "dst0", Tensor.from_array(X), text=True).read_text()
    (tmp_path / "x_dst0.txt").write_bytes(saved(text))
    assert diff(tmp_path / "x.npy", tmp_path / "x_dst0.txt")[0] == 0
    (tmp_path / "x_dst0.txt").write_bytes(saved(text.replace(f"{X[0, 0, 0, 1]:.6f}", f"{X[0, 0, 0, 1] + 4e-6:.6f}")))
    assert "first at [0, 0, 0, 1]" in diff(tmp_path / "x.npy", tmp_path / "x_dst0.txt")[1]


def test_an_extension_in_capitals(tmp_path):
    dump = write_dump(tmp_path, "x", "dst0", Tensor.from_array(X), text=True)
    assert diff(write_dump(tmp_path, "x", "dst0", Tensor.from_array(X)), dump.rename(dump.with_suffix(".TXT")))[0] == 0


def test_two_folders_name_the_first_layer_that_differs(model, tmp_path):
    samebits.load(model, "cpu").run(X, dump=samebits.Dump(tmp_path / "ours", "*"))
    good, bad = other_engine(tmp_path / "good"), other_engine(tmp_path / "bad", {"/stem/relu": wrong_tail})
    options = "--rtol", 1e-5, "--skip", "* src?", "--skip", "type_x"
    assert diff(tmp_path / "ours", good, *options)[0] == 0
    for pair in ((tmp_path / "ours", bad), (bad, tmp_path / "ours")):
        status, printed = diff(*pair, *options)
        assert status == 1
        assert "4 compared, 3 wrong, 8 skipped\nThe first layer that differs: /stem/relu dst0" in printed


@pytest.mark.parametrize(("dtype", "text"), [(np.float32, False), (np.float16, False), (np.float32, True)])
def test_only_the_wrong_layer_is_blamed(model, tmp_path, dtype, text):
    assert diff(model, other_engine(tmp_path / "good", None, dtype, text))[0] == 0
    status, printed = diff(model, other_engine(tmp_path / "bad", {"/stem/relu": wrong_tail}, dtype, text))
    assert status == 1
    assert "4 compared, 1 wrong\nThe first layer that is wrong: /stem/relu (Relu) dst0" in printed
    assert "axis 1, of length 20: at 16-19" in printed


def test_the_first_layer_that_overflows_is_named_even_where_it_is_right(model, tmp_path):
    status, printed = diff(model, other_engine(tmp_path / "dumps", {"x": lambda x: x * 1500}, np.float16))
    assert status == 1
    assert "0 wrong\nThe first layer with NaN or infinity: conv2 (Conv) dst0" in printed


def test_a_buffer_that_changes_between_two_layers_is_named(model, tmp_path):
    dumps = other_engine(tmp_path / "dumps", names={"conv2": None, "twice": None})
    write_dump(dumps, "conv2", "src0", Tensor.from_array(X))
    assert "wrong: conv2 (Conv) src0\n  it has changed since it was written" in diff(model, dumps)[1]


def test_a_fault_does_not_spread_behind_a_reshape(tmp_path):
    proto = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        net (float[2, 3] x) => (float[1, 6] c) { a = Flatten<axis = 0>(x)  b = Relu(a)  c = Add(b, b) }""")
    for node in proto.graph.node:
        node.name = node.output[0]
    onnx.save(proto, tmp_path / "net.onnx")
    for layer, value in {"x": 1, "a": 1, "b": 5, "c": 10}.items():
        shape = (2, 3) if layer == "x" else (1, 6)
        write_dump(tmp_path / "dumps", layer, "dst0", Tensor.from_array(np.full(shape, value, np.float32)))
    assert "1 wrong\nThe first layer that is wrong: b (Relu)" in diff(tmp_path / "net.onnx", tmp_path / "dumps")[1]


def test_a_dump_may_include_the_layers_that_were_fused_into_it(model, tmp_path):
    names = {"/stem/conv1": None, "/stem/relu": "/stem/conv1"}
    status, printed = diff(model, other_engine(tmp_path / "dumps", names=names))
    assert status == 0
    assert "/stem/relu (Relu) dst0, fused into /stem/conv1" in printed


def test_without_the_input_the_later_layers_are_still_checked(model, tmp_path):
    dumps = other_engine(tmp_path / "dumps", {"conv2": wrong_tail}, names={"x": None})
    printed = diff(model, dumps)[1]
    assert "3 compared, 1 wrong, 1 not compared\nThe first layer that is wrong: conv2" in printed
    np.save(tmp_path / "x.npy", X)
    assert "4 compared, 1 wrong\n" in diff(model, dumps, "--input", f"x={tmp_path / 'x.npy'}")[1]


@pytest.mark.parametrize(("layers", "precision"), [("*", None), ((), None), ((), "f16")])
def test_our_own_dumps_of_a_quantized_model_are_exact(tmp_path, layers, precision):
    model = os.path.join(os.path.dirname(__file__), "..", "..", "examples", "brain_unet_int8.onnx")
    image = RANDOM.standard_normal((1, 1, 8, 8, 8)).astype(np.float32)
    np.save(tmp_path / "image.npy", image)
    samebits.load(model, "cpu", precision=precision).run(image, dump=samebits.Dump(tmp_path / "dumps", layers))
    options = ("--precision", precision) if precision else ()
    status, printed = diff(model, tmp_path / "dumps", "--ulps", 0, "--input", tmp_path / "image.npy", *options)
    assert status == 0, printed
    assert printed.count("the same bits") > 20


def test_bad_input_is_named(model, tmp_path):
    a, b, empty = tmp_path / "a.npy", tmp_path / "b.npy", tmp_path / "empty"
    np.save(a, X)
    np.save(b, X[0].T)
    empty.mkdir()
    write_dump(tmp_path / "other", "stranger", "dst0", Tensor.from_array(X))
    for words, message in [
        ((a, tmp_path / "absent.npy"), "there is no file or folder"),
        ((a, b), "the shapes differ: [1, 20, 6, 8] and [8, 6, 20]"),
        ((a, empty), "give two tensor files, two dump folders"),
        ((model, a), "give two tensor files, two dump folders"),
        ((empty, empty), "holds no dump"),
        ((model, tmp_path / "other"), "nothing could be compared"),
        ((model, tmp_path / "other", "--input", f"y={a}"), "there is no input 'y'"),
        ((model, tmp_path / "other", "--input", b), "has shape [8, 6, 20]"),
        ((a, a, "--atol", "nan"), "atol must be a finite number"),
        ((a, a, "--input", a), "need a model"),
    ]:
        status, printed = diff(*words)
        assert status == 2
        assert message in printed


def test_every_array_of_two_archives_is_compared(tmp_path):
    np.savez(tmp_path / "a.npz", boxes=X, scores=X)
    np.savez(tmp_path / "b.npz", boxes=X, scores=-X, labels=X)
    status, printed = diff(tmp_path / "a.npz", tmp_path / "b.npz")
    assert status == 1
    assert "2 compared, 1 wrong, 1 not compared\nThe first array that differs: scores" in printed
    np.save(tmp_path / "x.npy", X)
    status, printed = diff(tmp_path / "a.npz", tmp_path / "x.npy")
    assert (status, "holds boxes, scores" in printed) == (2, True)


def test_an_input_is_taken_from_an_archive_by_its_name(model, tmp_path):
    np.savez(tmp_path / "inputs.npz", labels=-X, x=X)
    dumps = other_engine(tmp_path / "dumps", names={"x": None})
    assert "4 compared, 0 wrong\n" in diff(model, dumps, "--input", tmp_path / "inputs.npz")[1]
