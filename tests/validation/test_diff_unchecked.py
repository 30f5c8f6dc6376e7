"""`diff` never passes what it has not checked, and claims nothing that it does not know."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import samebits
from layouts import ArgumentError, Tensor
from layouts.dump_record import RECORD
from layouts.dumps import write_dump
from samebits.cli.commands import main as samebits_main
from tests.validation.diff_helpers import LAYERS, X, diff, other_engine, saved_model, wrong_tail
from validation.cli import main

RELEASED = Path(__file__).parents[1] / "data" / "dumps-0.1.0"
HOSTILE = ("../../y", "\x1b[2Jred\nok", "._hidden", "block/" * 26 + "Conv")


def dump(model, folder, x=X, layers="*", text=False):
    samebits.load(model, "cpu").run(x, dump=samebits.Dump(folder, layers, text))
    return folder


def parsed(folder, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> net {text}'), folder / "net.onnx")
    return folder / "net.onnx"


def tensors(faults=None):
    values, value = {"x": X}, X
    for name, function in zip("abcy", LAYERS.values(), strict=True):
        value = values[name] = (faults or {}).get(name, lambda x: x)(function(value))
    return values


def test_a_dump_without_a_partner_must_be_skipped_by_name(tmp_path):
    model, whole = saved_model(tmp_path), other_engine(tmp_path / "whole")
    part = other_engine(tmp_path / "part", names=dict.fromkeys(LAYERS))
    for pair in ((whole, part), (part, whole)):
        status, printed = diff(*pair)
        assert (status, "1 compared, 0 wrong, 4 not compared" in printed) == (2, True)
        assert diff(*pair, "--skip", "*conv*")[0] == 2
        assert diff(*pair, "--skip", "*conv*", "--skip", "*relu", "--skip", "type_twice dst0")[0] == 0
    for name, port in (("stranger", "dst0"), ("conv2", "dst1"), ("conv2", "src1"), ("conv2", "src7")):
        path = write_dump(whole, name, port, Tensor.from_array(X * 3))
        assert diff(model, whole)[0] == 2
        assert diff(model, whole, "--skip", path.name)[0] == 0
        path.unlink()


def test_a_skipped_layer_does_not_blame_the_next(tmp_path):
    dumps = other_engine(tmp_path / "dumps", {"/stem/relu": wrong_tail})
    status, printed = diff(saved_model(tmp_path), dumps, "--skip", "/stem/relu")
    assert (status, "3 compared, 0 wrong, 1 skipped" in printed) == (0, True)


@pytest.mark.parametrize("has_record", [True, False])
def test_our_own_names_always_match_and_stay_inert(tmp_path, has_record):
    model, folder = saved_model(tmp_path, HOSTILE), tmp_path / "a" / "b" / "dumps"
    dump(model, folder)
    assert {path.parent for path in tmp_path.rglob("*.bin")} == {folder}
    if not has_record:
        (folder / RECORD).unlink()
    for first, count in ((model, 4), (dump(model, tmp_path / "again"), 11)):
        status, printed = diff(first, folder, "--ulps", 0)
        assert (status, f"\n{count} compared, 0 wrong\n" in printed) == (0, True), printed
        assert "\x1b" not in printed
        assert "\\x1b[2Jred\\nok" in printed


def test_names_of_files_and_arrays_stay_inert_in_errors(tmp_path):
    np.savez(tmp_path / "a.npz", **{"\x1b[2J": X, "b": X})
    np.savez(tmp_path / "b.npz", c=X)
    status, printed = diff(tmp_path / "a.npz", tmp_path / "b.npz")
    assert (status, "\x1b" in printed, "\\x1b[2J" in printed) == (2, False, True)


def test_the_dump_of_a_long_name_replaces_its_input(tmp_path, capsys):
    model = saved_model(tmp_path, HOSTILE)
    paths = sorted(dump(model, tmp_path / "dumps", layers=HOSTILE[-1]).glob("*_src?__*"))
    np.save(tmp_path / "other.npy", -X)
    words = "run", model, tmp_path / "other.npy", "--backend", "cpu", "-o", tmp_path / "y.npy"
    assert samebits_main([*map(str, words), *(f"--replace={path}" for path in paths)]) == 0
    assert np.load(tmp_path / "y.npy").tobytes() == samebits.load(model, "cpu").run(X)["y"].tobytes()
    twin = shutil.copy(paths[0], tmp_path)
    with pytest.raises(ArgumentError, match="are both input 0"):
        samebits.load(model, "cpu").run(X, replace={HOSTILE[-1]: [paths[0], twin]})


@pytest.mark.parametrize("text", [False, True])
def test_only_the_last_run_into_a_folder_counts(tmp_path, text):
    model, reused = saved_model(tmp_path), tmp_path / "reused"
    dump(model, reused, text=not text)
    (reused / "notes.txt").write_text("mine")
    before = set(reused.iterdir())
    dump(model, reused, -X, "conv2", text)
    assert before < set(reused.iterdir())
    assert diff(dump(model, tmp_path / "first", X, "conv2"), reused)[0] == 1
    status, printed = diff(dump(model, tmp_path / "last", -X, "conv2"), reused)
    assert (status, "\n3 compared, 0 wrong\n" in printed) == (0, True)


def test_two_dumps_of_one_port_without_a_record_must_agree(tmp_path):
    good, both = other_engine(tmp_path / "good"), other_engine(tmp_path / "both")
    assert diff(good, other_engine(both, text=True))[0] == 0
    status, printed = diff(good, other_engine(both, {"twice": wrong_tail}, text=True))
    assert (status, "with other values; keep one run" in printed) == (2, True)


def test_a_record_that_is_damaged_or_lists_a_lost_file_is_named(tmp_path):
    model = saved_model(tmp_path)
    folder = dump(model, tmp_path / "dumps")
    next(folder.glob("twice_dst0*")).unlink()
    status, printed = diff(model, folder)
    assert (status, "lists it, but it is not in" in printed) == (2, True)
    for content in ("", "[]", '{"version": 2}', '{"version": 1, "earlier": []}\n{"fi'):
        (folder / RECORD).write_text(content)
        assert "is no record of a run" in diff(model, folder)[1]


def test_the_order_comes_from_the_record_and_never_from_file_times(tmp_path):
    model = saved_model(tmp_path, "zyxw")
    folders = dump(model, tmp_path / "a"), dump(model, tmp_path / "b", -X)
    for number, path in enumerate(sorted(tmp_path.glob("*/*"))):
        os.utime(path, (number, number))
    assert "The first layer that differs: z src0" in diff(*folders)[1]
    for folder in folders:
        (folder / RECORD).unlink()
    status, printed = diff(*folders)
    assert (status, "first layer" in printed, "Neither side records the order" in printed) == (1, False, True)


@pytest.mark.parametrize(
    "name", ["__f32__1_20_6_8__bfyx.bin", "__u4__1_20_6_8__bfyx.bin", "__f32__8__os_iyx_osv16.bin"]
)
def test_one_dump_that_cannot_be_read_stops_no_other(tmp_path, name):
    good, dumps = other_engine(tmp_path / "good"), other_engine(tmp_path / "dumps", names={"conv2": None})
    Tensor.from_array(X, padding=[0, 0, 1, 1]).raw().tofile(dumps / f"program1_network1_0_type_conv2_dst0{name}")
    for first, count in ((saved_model(tmp_path), 3), (good, 4)):
        status, printed = diff(first, dumps)
        assert (status, f"{count} compared, 0 wrong" in printed, "not compared: " in printed) == (2, True, True)
        assert diff(first, dumps, "--skip", "*conv2*")[0] == 0


def untyped(folder):
    for path in folder.iterdir():
        path.rename(folder / (path.name.partition("_dst0")[0] + "_dst0.txt"))
    return folder


def test_text_without_a_dtype_is_judged_as_f16_only_if_every_value_is_one(tmp_path):
    model = saved_model(tmp_path)
    assert diff(model, untyped(other_engine(tmp_path / "f16", None, np.float16, True)))[0] == 0
    assert diff(model, untyped(other_engine(tmp_path / "bad", {"conv2": wrong_tail}, np.float16, True)))[0] == 1
    assert diff(model, untyped(other_engine(tmp_path / "f32", {"conv2": lambda x: x * 1.001}, text=True)))[0] == 1


def test_every_f16_comes_back_from_text_as_one(tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.save(tmp_path / "halves.npy", halves)
    text = write_dump(tmp_path, "x", "dst0", Tensor.from_array(halves), text=True).rename(tmp_path / "x.txt")
    status, printed = diff(tmp_path / "halves.npy", text)
    assert (status, "compared as" in printed) == (0, False)


@pytest.mark.parametrize("faults", [{}, {"b": wrong_tail}], ids=["right", "wrong"])
def test_arrays_named_by_tensor_are_checked_against_a_model(tmp_path, faults):
    model, folder = saved_model(tmp_path), tmp_path / "arrays"
    np.savez(tmp_path / "arrays.npz", **tensors(faults))
    folder.mkdir()
    for name, array in tensors(faults).items():
        np.save(folder / name, array)
    for arrays in (tmp_path / "arrays.npz", folder):
        status, printed = diff(model, arrays)
        assert (status, f"4 compared, {len(faults)} wrong\n" in printed) == (len(faults), True)
        assert ("wrong: /stem/relu" in printed) == bool(faults)
    assert diff(tmp_path / "arrays.npz", folder)[0] == 0


def test_an_array_named_by_tensor_is_not_taken_for_a_later_one(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=X, a=tensors()["b"])
    assert diff(saved_model(tmp_path), tmp_path / "arrays.npz")[0] == 1


def test_an_input_that_is_not_the_dumped_one_is_named(tmp_path):
    np.save(tmp_path / "x.npy", -X)
    printed = diff(saved_model(tmp_path), other_engine(tmp_path / "dumps"), "--input", tmp_path / "x.npy")[1]
    assert "wrong: input x\n  it is not the input that was given" in printed


def test_a_split_in_parts_and_a_product_that_takes_over_a_transpose(tmp_path):
    nodes = "q, k = Split<num_outputs = 2>(x)  t = Transpose(k)  y = MatMul(q, t)"
    model, x = parsed(tmp_path, f"(float[6, 3] x) => (float[3, 3] y) {{ {nodes} }}"), X[0, 0, :, :3]
    q, k = x[:3], x[3:]
    for status, y in enumerate((q @ k.T, q @ k)):
        outputs = {"parameter_x": x, "split_q.out0": q, "split_q.out1": k, "matmul_y": y}
        ports = [*((name, "dst0", each) for name, each in outputs.items()), ("matmul_y", "src1", k)]
        for name, port, values in ports:
            write_dump(tmp_path / "dumps", f"program1_network1_0_{name}", port, Tensor.from_array(values))
        found, printed = diff(model, tmp_path / "dumps")
        assert (found, f"\n3 compared, {status} wrong\n" in printed) == (status, True), printed


def test_a_fused_operand_may_come_later_in_the_model(tmp_path):
    nodes = "a = Neg(x)  b = Abs(x)  half = Constant<value_float = 0.5>()  c = Mul(b, half)  y = Add(a, c)"
    model = parsed(tmp_path, f"(float[3] x) => (float[3] y) {{ {nodes} }}")
    for layer, values in {"x": [2, -4, 6], "a": [-1, 6, -3]}.items():
        write_dump(tmp_path / "dumps", layer, "dst0", Tensor.from_array(np.float32(values)))
    status, printed = diff(model, tmp_path / "dumps")
    assert (status, "y (Add) dst0, fused into a" in printed) == (0, True)


@pytest.mark.parametrize(
    ("graph", "x", "right", "wrong"),
    [
        ("(float[3] x) => (float[3] y) { y = Neg(x) }", np.float32([1e9, 1, 2]), [-1e9, -1, -2], [-1e9, -1, -3]),
        ("(float[2] x) => (bool[2] y) { y = Cast<to = 9>(x) }", np.float32([0, 2]), [False, True], [True, False]),
        ("(uint8[2] x) => (uint8[2] y) { y = Identity(x) }", np.uint8([4, 9]), np.uint8([4, 9]), np.uint8([5, 9])),
        ("(int64[2] x) => (int64[2] y) { y = Identity(x) }", np.int64([9**5, 7]), [9**5, 7], np.float32([9**5, 8])),
    ],
    ids=["a mask", "booleans", "bytes that nothing rounds", "indices as floats"],
)
def test_the_usual_tolerance_hides_no_fault(tmp_path, graph, x, right, wrong):
    for status, y in enumerate((right, wrong)):
        np.savez(tmp_path / "arrays.npz", x=x, y=y)
        assert diff(parsed(tmp_path, graph), tmp_path / "arrays.npz")[0] == status


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        (np.float32([70000]), np.float16([np.inf]), 1),
        (np.int64([2**60 + 1]), np.float64([2**60]), 1),
        (np.uint64([2**64 - 1]), np.int64([-1]), 2),
    ],
)
def test_no_conversion_makes_different_values_equal(tmp_path, a, b, status):
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    assert diff(tmp_path / "a.npy", tmp_path / "b.npy")[0] == status


def test_text_claims_no_more_than_six_decimals_show(tmp_path):
    def text(name, *values):
        return write_dump(tmp_path, name, "dst0", Tensor.from_array(np.float32(values)), text=True)

    assert diff(text("a", 0.1000001), text("b", 0.1000002)) == (0, "equal (text has six decimals)\n")
    assert diff(text("a", 0.000001), text("b", 0.000002))[0] == 1
    np.save(tmp_path / "tiny.npy", np.float32([1e-7, 3e-7]))
    status, printed = diff(tmp_path / "tiny.npy", text("c", 4e-7, -2e-7))
    assert (status, "too small for six decimals" in printed) == (2, True)


@pytest.mark.parametrize("text", [False, True])
def test_dumps_of_the_first_release_compare_whole(tmp_path, text):
    """That release wrote these from the model beside them, with a padded dump and a name of 160 characters."""
    model, released = RELEASED / "net.onnx", RELEASED / ("text" if text else "binary")
    assert list((RELEASED / "binary").glob("*.bin.json"))
    x = np.arange(-8, 8, dtype=np.float32).reshape(1, 2, 2, 4) / 3
    for first, count in ((model, 3), (dump(model, tmp_path / "now", x), 7)):
        status, printed = diff(first, released)
        assert (status, f"\n{count} compared, 0 wrong\n" in printed) == (0, True), printed
    assert diff(dump(model, tmp_path / "other", -x), released)[0] == 1


def test_a_tolerance_does_not_excuse_an_overflow(tmp_path):
    np.save(tmp_path / "a.npy", np.float32([70000, 1]))
    np.save(tmp_path / "b.npy", np.float16([np.inf, 1]))
    status, printed = diff(tmp_path / "a.npy", tmp_path / "b.npy", "--ulps", 1)
    assert (status, "1 do not fit f16" in printed) == (1, True)


@pytest.mark.parametrize("name", ["y.npz", "y.nii.gz", "y_dst0__f32__1__bfyx.bin.gz", "run2/y_dst0.txt", "more/y.npy"])
def test_no_tensor_in_a_folder_is_passed_over(tmp_path, name):
    good, dumps = other_engine(tmp_path / "good"), other_engine(tmp_path / "dumps")
    for path in (dumps / "logs" / "run.txt", dumps / "__MACOSX" / "._y_dst0.txt", dumps / name):
        assert diff(good, dumps)[0] == 0
        path.parent.mkdir(exist_ok=True)
        path.touch()
    status, printed = diff(good, dumps)
    assert (status, "5 compared, 0 wrong, 1 not compared" in printed) == (2, True)
    assert diff(good, dumps, "--skip", name.partition("/")[0])[0] == 0


def test_an_empty_name_is_not_the_current_folder():
    with pytest.raises(SystemExit, match="2"):
        diff("", "")


def test_a_wrong_index_that_the_next_layer_cannot_take_is_still_blamed(tmp_path):
    model = parsed(tmp_path, "(float[3] x, int64[1] i) => (float[1] y) { j = Identity(i)  y = Gather(x, j) }")
    np.savez(tmp_path / "arrays.npz", x=np.float32([1, 2, 3]), i=[1], j=[9], y=np.float32([3]))
    status, printed = diff(model, tmp_path / "arrays.npz")
    assert (status, "The first layer that is wrong: j" in printed) == (1, True), printed


def test_the_rounding_of_text_is_not_blamed_on_a_layer_that_magnifies_it(tmp_path):
    nodes = "k = Constant<value_float = 1e4>()  a = Div(x, k)  y = Mul(a, k)"
    model, x = parsed(tmp_path, f"(float[3] x) => (float[3] y) {{ {nodes} }}"), np.float32([1.234, -2.345, 0.456])
    for status, y in enumerate((x, x * 1.001)):
        for layer, values in {"x": x, "a": x / 10000, "y": y}.items():
            write_dump(tmp_path / "dumps", layer, "dst0", Tensor.from_array(values), text=True)
        assert diff(model, tmp_path / "dumps")[0] == status


@pytest.mark.parametrize(("value", "status"), [(1, 0), (2, 1)])
def test_a_closed_standard_output_leaves_the_status_as_it_is(tmp_path, monkeypatch, value, status):
    np.save(tmp_path / "a.npy", np.float32([1]))
    np.save(tmp_path / "b.npy", np.float32([value]))
    monkeypatch.setattr("sys.stdout", None)
    assert main(["diff", str(tmp_path / "a.npy"), str(tmp_path / "b.npy")]) == status
