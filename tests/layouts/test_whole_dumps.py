"""A dump that fails or writes nothing leaves no false picture of a run."""

import numpy as np
import pytest

import samebits
from layouts import ArgumentError, Tensor
from layouts.dump_record import read_record
from layouts.dumps import write_dump
from tests.graph_helpers import graph_of, normal


@pytest.mark.parametrize("text", [False, True])
def test_a_failed_dump_leaves_the_old_file(tmp_path, monkeypatch, text):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path = write_dump(tmp_path, "layer", "dst0", Tensor.from_array(normal(2, 3)), text=text)
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(ArgumentError, match="No space left"):
        write_dump(tmp_path, "layer", "dst0", Tensor.from_array(np.zeros((2, 3), np.float32)), text=text)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: before}


def test_a_run_that_dumps_nothing_still_needs_a_folder_and_is_the_last_run(tmp_path):
    builds = (lambda g, x: g.softmax(x), lambda g, x: x)
    softmax, identity = (samebits.load(graph_of(build, (3,)), "cpu") for build in builds)
    (tmp_path / "notes").write_text("mine")
    for model in (softmax, identity):
        with pytest.raises(ArgumentError, match="is a file, not a folder"):
            model.run(normal(3), dump=samebits.Dump(tmp_path / "notes"))
        model.run(normal(3), dump=samebits.Dump(tmp_path))
        assert len(read_record(tmp_path).layers) == (model is softmax)
    assert (tmp_path / "notes").read_text() == "mine"
