"""The forms in which a stock model is run: its file, and the settings that load it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx

import samebits
from benchmarks.quantized import in_int8
from benchmarks.stock_models import INPUT, StockModel
from opspec import Ops


class Form(NamedTuple):
    title: str
    floats: str  # the dtype of an image
    precision: str | None = None
    accumulate: str = "fma"
    quantize: Callable[[StockModel, int, Path], Path] | None = None  # makes a file beside the export

    def file(self, stock: StockModel, folder: Path, batch: int) -> Path:
        exported = stock.exported(folder, batch)
        return self.quantize(stock, batch, exported) if self.quantize else exported

    def load(self, stock: StockModel, folder: Path, batch: int, ops: Ops | str) -> samebits.Model:
        return samebits.load(self.file(stock, folder, batch), ops, precision=self.precision, accumulate=self.accumulate)


def _by_onnxruntime(stock: StockModel, batch: int, exported: Path) -> Path:
    if not (path := exported.with_suffix(".qdq.onnx")).exists():
        onnx.save(in_int8(onnx.load(exported), [{INPUT: stock.samples(batch)}]), path)
    return path


def _by_nncf(stock: StockModel, batch: int, exported: Path) -> Path:
    """As ultralytics' exporter does it: with the mixed preset, and the decoding of boxes left in floats."""
    if not (path := exported.with_suffix(".xml")).exists():
        import nncf
        import openvino

        model = openvino.convert_model(exported)
        last = [op.get_friendly_name() for op in model.get_ordered_ops() if op.get_type_name() == "Sigmoid"][-1]
        decoding = nncf.IgnoredScope(patterns=[re.escape(last.rpartition("/")[0]) + "/[^/]*$"])
        settings = {"subset_size": 1, "preset": nncf.QuantizationPreset.MIXED, "ignored_scope": decoding}
        openvino.save_model(nncf.quantize(model, nncf.Dataset([stock.samples(batch)]), **settings), path)
    return path


F16 = Form("f16 hopper", "f16", "f16", "hopper")
DEFAULT = Form("f32 with default settings", "f32")
QDQ = Form("INT8 from onnxruntime's quantizer", "f32", quantize=_by_onnxruntime)
NNCF = Form("INT8 from NNCF's IR", "f32", quantize=_by_nncf)
