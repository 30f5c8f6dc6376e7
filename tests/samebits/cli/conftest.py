import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from samebits.cli.commands import main
from tests.graph_helpers import normal, onnx_model

RELU = onnx_model([make_node("Relu", ["x"], ["y"])], {"x": ("n", 1, None, None, None)})


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs `samebits` in a folder that holds relu.onnx and x.npy, and returns its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(RELU, "relu.onnx")
    np.save("x.npy", normal(1, 1, 2, 3, 4))
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))
