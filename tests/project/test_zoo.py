"""The part of the zoo that needs no download and no further package, and that its checks can fail."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import samebits
from zoo import build, catalog, check, cli, distances, samples
from zoo.results import Result

TINY = """<ir_version: 10, opset_import: ["": 20]> m (float[n, 4] x) => (float[n, 4] y) <int64[1] first = {0}> { %s }"""
ENTRY = catalog.Entry("tiny", "script", "transformers", ())


def test_a_classic_cnn_is_built_and_passes(tmp_path, capsys):
    words = ["--only", "squeezenet", "minilm-hub", "--offline", "--cache", str(tmp_path)]
    assert cli.main([*words, "--json", str(tmp_path / "zoo.json")]) == 0, capsys.readouterr().out
    light, seeded, minilm = json.loads((tmp_path / "zoo.json").read_text())["entries"]
    assert [each["status"] for each in (light, seeded, minilm)] == ["passed", "passed", "not run"]
    assert seeded["hashes"]["reference"] == seeded["hashes"]["reference without passes"]
    assert np.load(tmp_path / "squeezenet-seeded" / "expected.npz")["arr_0"].std() > 1e-4
    assert build.build(catalog.matching("squeezenet")[0], tmp_path, 1, True, False).reason == "cached"


def checked(cache, body, device=None, change=lambda y: y):
    (folder := cache / ENTRY.name).mkdir()
    onnx.save(onnx.parser.parse_model(TINY % body), folder / "model.onnx")
    build.record(ENTRY, folder, [samples.noise(2, 4)], 1)
    np.savez(folder / "expected.npz", change(np.load(folder / "expected.npz")["arr_0"]))
    return check.check(ENTRY, cache, device)


def test_every_run_has_a_hash(tmp_path):
    result = checked(tmp_path, "y = Relu(x)", "best")
    runs = {
        f"{place}{run}"
        for place in ("reference", "device")
        for run in ("", " alone", " without passes", " f16", " bf16")
    }
    assert (result.status, set(result.hashes)) == ("passed", runs)
    assert result.hashes["device"] == check.digest([samples.noise(2, 4)])


@pytest.mark.parametrize(
    ("body", "change", "reason"),
    [
        ("y = Relu(x)", lambda y: y * 1.001, "further than 0.0001 from the peer"),
        ("y = Relu(x)", lambda y: y * np.nan, "further than"),
        ("y = Sub(x, x)", lambda y: y, "further than"),  # zeros prove nothing
        ("all = ReduceSum(x, first) y = Add(x, all)", lambda y: y, "other bits on the reference alone"),
        ("k = Constant<value_float = 300.0>() a = Add(x, k) y = Sub(a, k)", lambda y: y, "bf16 is not within 0.999"),
    ],
)
def test_a_fault_fails_its_entry(tmp_path, body, change, reason):
    result = checked(tmp_path, body, change=change)
    assert (result.status, reason in result.reason) == ("failed", True), result


def test_other_bits_on_a_device_fail(tmp_path, monkeypatch):
    run = samebits.Model.run

    def off_by_an_ulp(model, inputs):
        y = run(model, inputs)["y"]
        return {"y": np.nextafter(y, 2) if model.backend.name == "gpu" else y}

    monkeypatch.setattr(samebits.Model, "run", off_by_an_ulp)
    assert checked(tmp_path, "y = Relu(x)", "best").reason.startswith("other bits on the device;")


def test_detections_may_swap_places_but_not_boxes_or_classes():
    boxes, scores = samples.noise(8, 4) * 100, np.linspace(0.5, 0.49999, 8)
    theirs = np.column_stack([boxes, scores, np.arange(8)])[None]
    assert distances.detector_distance(theirs[:, ::-1], theirs) < 1e-4
    for column in (0, 4, 5):
        assert distances.detector_distance(theirs + 20 * np.eye(6)[column], theirs) > 0.1


def crash_at_squeezenet(entry):
    if entry.model == "squeezenet":
        os._exit(1)
    return Result(entry.name, "passed")


def test_a_crash_fails_one_entry():
    entries = [*catalog.matching("squeezenet-light"), *catalog.matching("vgg19")]
    assert [each.status for each in cli.in_workers(crash_at_squeezenet, entries, 1, 1)] == ["failed", "passed"]


def test_a_failed_build_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(shutil, "copy", lambda source, path: path.write_text("cut short"))
    result = cli.attempt(lambda entry: build.build(entry, tmp_path, 1, True, False), catalog.matching("vgg19")[0])
    assert (result.status, list(tmp_path.iterdir())) == ("failed", [])


def test_the_manual_lists_every_model():
    page = (Path(__file__).parents[2] / "docs" / "zoo.md").read_text()
    assert [entry.name for entry in catalog.ENTRIES if f"`{entry.model}`" not in page] == []
