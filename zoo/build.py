"""Makes an entry's folder: the model, its inputs and the peer's outputs. Checking it then needs only samebits."""

import contextlib
import importlib
import io
import logging
import os
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from layouts.dtypes import Array
from zoo.catalog import HUB, Entry
from zoo.peers import run_onnxruntime, run_openvino
from zoo.results import Result

# No tool may report its use, or install anything.
_QUIET = {"CI": "true", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_QUIET |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def build(entry: Entry, cache: Path, threads: int, offline: bool, again: bool) -> Result:
    """The folder appears whole or not at all."""
    folder = cache / entry.name
    if folder.is_dir() and not again:
        return Result(entry.name, "built", "cached")
    if offline and HUB in entry.needs:
        return Result(entry.name, "not run", "needs the network")
    if missing := [module for module in entry.needs if not find_spec(module)]:
        return Result(entry.name, "not run", f"needs {', '.join(missing)}")
    cache.mkdir(parents=True, exist_ok=True)
    os.environ.update(_QUIET, YOLO_CONFIG_DIR=str(cache))
    with tempfile.TemporaryDirectory(prefix=".building-", dir=cache) as scratch:
        draft = Path(scratch, entry.name)
        draft.mkdir()
        logging.disable(logging.WARNING)
        try:
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
                inputs = importlib.import_module(f"zoo.models.{entry.family}").write(entry, draft / entry.file_name)
        finally:
            logging.disable(logging.NOTSET)
        record(entry, draft, inputs, threads)
        if folder.exists():
            shutil.rmtree(folder)
        draft.rename(folder)
    return Result(entry.name, "built")


def record(entry: Entry, folder: Path, inputs: Sequence[Array], threads: int) -> None:
    peer, outputs = (run_openvino if entry.is_ir else run_onnxruntime)(folder / entry.file_name, inputs, threads)
    np.savez(folder / "inputs.npz", *inputs)
    np.savez(folder / "expected.npz", *outputs)
    (folder / "peer.txt").write_text(peer)
