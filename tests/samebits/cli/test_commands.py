import contextlib
import hashlib
import io
import os
import pty
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.helper import make_node

import samebits
import validation.cli
from layouts import ArgumentError
from layouts.dtypes import FLOATS, NUMPY
from samebits.cli.commands import main
from samebits.cli.random_inputs import random_input
from samebits.runtime.progress import watching
from tests.graph_helpers import normal, onnx_model

ROOT = Path(__file__).parents[3]
BRAIN = ROOT / "examples" / "brain_unet_int8.onnx"
HOSTILE = "\x1b]0;title\x07\u202e[/bold]\nforged"


def save(signature, body):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> m {signature} {{ {body} }}'), "m.onnx")


def test_the_command_runs_a_model_on_each_kind_of_file(command):
    nibabel, x, affine = pytest.importorskip("nibabel"), np.load("x.npy"), np.diag([2.0, 3, 4, 1])
    np.savez("x.npz", other=np.ones(2), x=x)
    nibabel.save(nibabel.Nifti1Image(x[0, 0], affine), "x.nii.gz")
    results = {command(f"run relu.onnx x.{kind} -o y.{kind} --backend cpu") for kind in ("npy", "npz", "nii.gz")}
    ((status, printed),) = results
    assert (status, printed[:35]) == (0, "y  float32 [1, 1, 2, 3, 4]  sha256 ")
    assert np.load("y.npy").tolist() == np.load("y.npz")["y"].tolist() == x.clip(0).tolist()
    volume = nibabel.load("y.nii.gz")
    assert (np.asarray(volume.dataobj).tolist(), volume.affine.tolist()) == (x[0, 0].clip(0).tolist(), affine.tolist())


def test_the_command_takes_inputs_after_options(command):
    assert command("run relu.onnx --backend cpu x.npy") == command("run relu.onnx x.npy --backend cpu")
    with pytest.raises(SystemExit):
        command("run relu.onnx --colour x.npy")


def test_the_command_dumps_and_replaces(command):
    _, first = command("run relu.onnx x.npy --backend cpu --dump d --dump-layer y")
    np.save("other.npy", normal(1, 1, 2, 3, 4, seed=1))
    assert command(f"run relu.onnx other.npy --backend cpu --replace {next(Path('d').glob('*src0*'))}") == (0, first)


def test_the_command_plans_and_lists_devices(command):
    status, printed = command(f"plan {BRAIN} --backend cpu --shape 1,1,8,8,8 --measure --memory")
    assert status == 0
    assert all(word in printed for word in ("b_fs_zyx_fsv32", "fused: ", "in place", " us; ", "lifetime"))
    assert "assuming x has shape [1, 1, 64, 64, 64]" in command("plan relu.onnx --backend cpu")[1]
    status, printed = command("devices")
    assert (status, "ok" in printed, "auto: " in printed) == (0, True, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx x.npy", "absent.onnx cannot be read"),
        ("run x.npy x.npy", "not an ONNX model"),
        ("run relu.onnx", "input 'x' is missing"),
        ("run relu.onnx x.npy x.npy", "one too many"),
        ("run relu.onnx z=x.npy", "there is no input 'z'"),
        ("run relu.onnx x.npy -o x.npy", "also an input"),
        ("run relu.onnx x.npy -o y.txt", "unknown kind"),
        ("run relu.onnx x.npy -o nowhere/y.npy", "cannot be written"),
        ("run relu.onnx x.npy --seed 0", "need --random"),
        ("run relu.onnx x.npy --shape 1,1,2,3,4", "need --random"),
        ("run relu.onnx --random --shape 1,9,9999,9999,9999", "give f32 [n, 1, ?, ?, ?]"),
        ("run relu.onnx --random --shape 1,1,999999,999999,999999", "too large"),
        (
            "run relu.onnx --random --shape batch=2",
            "there is no input 'batch'; use x, or one size for an axis of ['n']",
        ),
        ("run relu.onnx x.npy --random --shape n=2", "input 'x' has 1 there"),
        ("plan relu.onnx x.npy --shape x=1,1,2,2,2", "given twice"),
        ("plan relu.onnx --shape 1,two", "give sizes"),
        ("plan relu.onnx --shape 1,2,3", "has shape [1, 2, 3]"),
    ],
)
def test_the_command_explains_bad_input(command, line, message):
    status, printed = command(f"{line} --backend cpu")
    assert (status, message in printed) == (2, True), printed


def test_an_array_is_taken_in_any_order_but_not_in_float64(command):
    x = np.load("x.npy")
    np.save("odd.npy", np.asfortranarray(x).astype(">f4"))
    assert command("run relu.onnx odd.npy --backend cpu") == command("run relu.onnx x.npy --backend cpu")
    np.save("wide.npy", x.astype(float))
    advice = "samebits: wide.npy holds float64, but input 'x' is f32; save it with .astype('float32')\n"
    assert command("run relu.onnx wide.npy --backend cpu") == (2, advice)


@pytest.mark.parametrize("command_main", [main, validation.cli.main])
def test_both_commands_tell_their_version(command_main, capsys):
    with pytest.raises(SystemExit, match="0"):
        command_main(["--version"])
    assert capsys.readouterr().out.split()[1:] == [samebits.__version__]


def test_the_first_command_of_the_readme_prints_what_it_shows(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    line, shown = re.search(r"^samebits (run .*?)\n.*?^```text\n(.*?)^```", readme, re.MULTILINE | re.DOTALL).groups()
    assert main(line.split()) == 0
    printed = capsys.readouterr()
    assert printed.err + printed.out == shown


def test_random_inputs_follow_the_manual():
    x = random_input("x", (2, 1 << 20), "f32", 7)
    for block in (0, 1):
        digest = hashlib.shake_256(b"7 %d x" % block).digest(12)
        words = [int.from_bytes(digest[start : start + 4], "little", signed=True) for start in (0, 4, 8)]
        assert x[block, :3].tolist() == [(word >> 8) / 2**23 for word in words]


@pytest.mark.parametrize("dtype", [*NUMPY, "bool"])
def test_random_inputs_fill_their_range(dtype):
    x = random_input("x", (50, 100), dtype, 0)
    least, greatest = (-1, 1) if dtype in FLOATS else {"i8": (-128, 127), "u8": (0, 255)}.get(dtype, (0, 1))
    assert x.dtype == NUMPY.get(dtype, bool)
    assert least <= float(x.min()) < least + 0.01
    assert greatest - 0.01 < float(x.max()) <= greatest
    others = random_input("y", x.shape, dtype, 0), random_input("x", x.shape, dtype, 1)
    assert not any(np.array_equal(x, other) for other in others)
    assert [random_input("x", shape, dtype, 0).shape for shape in ((), (0, 3))] == [(), (0, 3)]


def test_random_inputs_fit_beside_files_and_each_other(command):
    inputs = "float[words, 2] table, int64[batch, words] ids, bool[batch, words, 1] keep"
    save(f"({inputs}) => (float[?, ?, 2] y) <float zero = {{0}}>", "g = Gather(table, ids)  y = Where(keep, g, zero)")
    np.save("table.npy", table := normal(5, 2))
    status, printed = command("run m.onnx table.npy --random --seed 3 --shape batch=4 -o y.npy --backend cpu")
    assert (status, "assuming" in printed) == (0, False)
    ids, keep = random_input("ids", (4, 5), "i64", 3), random_input("keep", (4, 5, 1), "bool", 3)
    assert np.load("y.npy").tolist() == np.where(keep, table[ids], 0).tolist()


def test_a_file_may_feed_an_input_that_has_an_initializer(command):
    save("(float[1] w, float[1] x) => (float[1] y) <float[1] w = {10}>", "y = Add(x, w)")
    np.save("one.npy", np.float32([1]))
    np.savez("both.npz", x=np.float32([2]), w=np.float32([3]))
    for files, expected in (("one.npy", 11), ("one.npy w=one.npy", 2), ("both.npz", 5)):
        assert command(f"run m.onnx {files} -o y.npy --backend cpu")[0] == 0
        assert np.load("y.npy").tolist() == [expected]


@pytest.mark.parametrize(("options", "shown"), [("", b"running"), ("--patch 2", b"6 of 6 windows")])
def test_progress_is_shown_on_a_terminal_and_nowhere_else(command, options, shown):
    line = f"run relu.onnx x.npy --backend cpu {options}"
    _, plain = command(line)
    ours, theirs = pty.openpty()
    environment = {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    environment |= {name: value for name, value in os.environ.items() if "CACHE" in name or name == "HOME"}
    words = [sys.executable, "-m", "samebits", *line.split()]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        drawn = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # raised once it is closed
            while chunk := terminal.read(4096):
                drawn += chunk
        assert process.stdout.read().decode() == plain
    assert shown in drawn
    assert plain.count("\n") == 1


def test_a_plan_reports_its_steps_as_they_are_built():
    model, seen = samebits.load(BRAIN, "cpu"), []
    with watching(lambda *counts: seen.append(counts)):
        model.plan((1, 1, 4, 4, 4))
        model.plan((1, 1, 4, 4, 4))
    model.plan((1, 1, 4, 4, 8))
    assert len(seen) > 10
    assert seen == [(done, len(seen) - 1) for done in range(len(seen))]


def test_the_names_in_a_model_stay_text(command):
    nodes = [
        make_node("Identity", [f"x{HOSTILE}"], ["a"], f"same{HOSTILE}"),
        make_node("Neg", ["a"], ["b"], f"neg{HOSTILE}"),
        make_node("Relu", ["b"], ["c"], f"fused{HOSTILE}"),
        make_node("Neg", ["k"], ["d"], f"folded{HOSTILE}"),
        make_node("Softmax", ["c"], ["e"], f"softmax{HOSTILE}"),
        make_node("Add", ["e", "d"], [f"y{HOSTILE}"]),
    ]
    model = onnx_model(nodes, {f"x{HOSTILE}": (f"n{HOSTILE}", 3)}, {"k": np.float32(1)})
    model.graph.output[0].name = f"y{HOSTILE}"
    onnx.save(model, "m.onnx")
    loaded = samebits.load(model, "cpu")
    texts = [str(loaded.plan((1, 3))), str(loaded.pool), repr(loaded)]
    with pytest.raises(ArgumentError) as missing:
        loaded.run({})
    model.graph.node[0].op_type = HOSTILE
    model.graph.node[1].attribute.add(name=HOSTILE, i=1, type=onnx.AttributeProto.INT)
    with pytest.raises(ArgumentError) as unsupported:
        samebits.load(model, "cpu")
    texts += [
        command(f"run m.onnx {rest} --backend cpu")[1] for rest in ("--random", "", "x.npy", "z=x.npy", "x.npy x.npy")
    ]
    texts += [command(f"plan m.onnx {rest} --backend cpu")[1] for rest in ("--memory", "--shape z=1")]
    for text in (*texts, str(missing.value), str(unsupported.value)):
        assert "[/bold]\\" in text
        assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n")), text


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("../../y", "..%2F..%2Fy"),
        ("/etc/y", "%2Fetc%2Fy"),
        ("a\\..\\..\\y", "a%5C..%5C..%5Cy"),
        ("C:\\y", "C%3A%5Cy"),
        ("y\x1b\0", "y%1B%00"),
        *((name, name) for name in ("head/y:0", "y:0", "file", "50% é", "a..b")),
    ],
)
def test_a_name_leads_nowhere_in_an_npz_file_and_is_found_again(command, name, member):
    model = onnx_model([], {name: (2,)})
    model.graph.output[0].name = name
    onnx.save(model, "m.onnx")
    first = command("run m.onnx --random -o y.npz --backend cpu")
    with zipfile.ZipFile("y.npz", "a") as archive:
        assert archive.namelist() == [f"{member}.npy"]
        archive.write("x.npy")
    assert command("run m.onnx y.npz --backend cpu") == first


def test_a_name_that_standard_output_cannot_encode_is_escaped(command, monkeypatch):
    model = onnx_model([], {"卷": (1,)})
    model.graph.output[0].name = "卷"
    onnx.save(model, "m.onnx")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["run", "m.onnx", "--random", "--backend", "cpu"]) == 0
    assert pipe.buffer.getvalue().startswith(rb"\u5377  float32")


def test_a_closed_standard_output_is_no_failure(command, monkeypatch):
    monkeypatch.setattr("sys.stdout", None)
    assert command("run relu.onnx x.npy -o y.npy --backend cpu")[0] == 0
    assert (np.load("y.npy") == np.maximum(np.load("x.npy"), 0)).all()
