"""Whole ONNX models in f32 on the CPU, against onnxruntime with all its optimizations, and a first result."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import refimpl
import samebits
from benchmarks.stock_models import EFFICIENTNET_B0, INPUT, RESNET18, YOLO26N, StockModel, export_minilm
from benchmarks.unet import Unet
from benchmarks.workload import Contest, Machine, Workload, random_array
from layouts.dtypes import Array

Example = tuple[Path, dict[str, Array]]  # a file and its inputs

_ROOT = Path(__file__).parents[2]
_FIRST_RESULT = "import sys, numpy, samebits; samebits.load(sys.argv[1], 'cpu').run(numpy.ones((1, 3, 640, 640), 'f4'))"


def _stock(stock: StockModel, folder: Path) -> Example:
    return stock.exported(folder, 1), {INPUT: stock.samples(1)}


def _nnunet(folder: Path) -> Example:
    onnx.save(Unet((32, 64, 128, 256, 320, 320), channels=4, classes=4).in_onnx("f32"), path := folder / "nnunet.onnx")
    return path, {"image": random_array((1, 4, 64, 64, 64), "f32")}


def _minilm(folder: Path) -> Example:
    ids = np.random.default_rng(0).integers(0, 30_000, (8, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    export_minilm(inputs, path := folder / "minilm.onnx")
    return path, inputs


def _brain(folder: Path) -> Example:
    return _ROOT / "examples" / "brain_unet_int8.onnx", {"image": np.abs(random_array((1, 1, 96, 96, 96), "f32"))}


def _against_onnxruntime(example: Callable[[Path], Example], machine: Machine) -> Contest:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    (path, inputs), options = example(machine.folder), onnxruntime.SessionOptions()
    options.intra_op_num_threads = refimpl.thread_count()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Contest(
        lambda ops: partial(samebits.load(path, ops).run, inputs), {"onnxruntime": partial(session.run, None, inputs)}
    )


def _cold_start(machine: Machine) -> Contest:
    command = [sys.executable, "-c", _FIRST_RESULT, str(YOLO26N.exported(machine.folder, 1))]

    def in_new_process() -> None:
        with TemporaryDirectory() as cache:
            subprocess.run(command, cwd=_ROOT, env=os.environ | {"SAMEBITS_CACHE": cache}, check=True)

    return Contest(lambda ops: in_new_process, {}, is_cold=True)


def _row(name: str, title: str, example: Callable[[Path], Example], needs: str = "", speedup: float = 0.8) -> Workload:
    return Workload(name, title, partial(_against_onnxruntime, example), cpu_speedup=speedup, on_gpu=False, needs=needs)


WORKLOADS = [
    *(
        _row(name, f"{stock.title(1)}, f32", partial(_stock, stock), stock.package)
        for name, stock in (("K1-resnet", RESNET18), ("K1-efficientnet", EFFICIENTNET_B0), ("K1-yolo", YOLO26N))
    ),
    _row("K1-nnunet", "nnU-Net 3D at 64^3, f32", _nnunet),
    _row("K1-minilm", "MiniLM-L6 at [8,128], f32", _minilm, "transformers"),
    Workload(
        "K4",
        "a new process's first result of K1-yolo, with empty caches",
        _cold_start,
        cpu_seconds=30,
        on_gpu=False,
        needs=YOLO26N.package,
    ),
    _row("N3", "the INT8 brain model on a 96^3 patch", _brain, speedup=0.5),
]
