"""Each of ONNX's node cases passes, or is refused at load with a reason. The table in the docs has the counts."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from layouts import ArgumentError
from samebits import onnx_backend
from samebits.frontends.onnx.registry import CONVERTERS
from tests.onnx_cases import OPS, cases_of, refusal_of

PAGE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
ROWS = [
    (names.split(", "), int(passed), int(refused))
    for names, passed, refused in re.findall(r"^\| ([\w, ]+) \| (\d+) \| (\d+) \|", PAGE, re.MULTILINE)
]
IS_DOCUMENTED_VERSION = f"onnx {onnx.__version__.rsplit('.', 1)[0]}" in PAGE
CORE_OPS = (
    *("Resize", "TopK", "Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "QuantizeLinear", "DequantizeLinear"),
    *("Slice", "Concat", "MatMul", "Gemm", "MatMulInteger", "Softmax", "Cast"),
    *(f"{kind}Normalization" for kind in ("Instance", "Layer", "Group", "MeanVariance")),
)
CORE_DTYPES = {getattr(TensorProto, name) for name in ("FLOAT", "FLOAT16", "INT8", "UINT8", "INT32", "INT64")}


def test_the_table_lists_every_op_once():
    assert sorted(name for names, _, _ in ROWS for name in names) == sorted({*OPS, *(op for _, op in CONVERTERS)})


@pytest.mark.parametrize("device", ["CPU", pytest.param("GPU", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("names", "passed", "refused"), ROWS, ids=[names[0] for names, _, _ in ROWS])
def test_node_cases(names, passed, refused, device):
    cases = [case for op in names if op in OPS for case in cases_of(op)]
    refusals = [refusal_of(case, device) for case in cases]
    assert all(re.search("not supported|only tensors", reason) for reason in refusals if reason)
    if IS_DOCUMENTED_VERSION:
        assert (refusals.count(None), len(refusals)) == (passed, passed + refused)


@pytest.mark.parametrize("op", [names[0] for names, passed, _ in ROWS if passed and names[0] in OPS])
def test_a_case_of_each_row_passes_on_the_device(op):
    case = next(case for case in cases_of(op) if refusal_of(case, "CPU") is None)
    assert refusal_of(case, "GPU") is None


def test_no_case_of_the_core_ops_is_refused_in_the_usual_dtypes():
    def dtypes(graph):
        return {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}

    cases = [case for op in CORE_OPS for case in cases_of(op) if dtypes(case.model.graph) <= CORE_DTYPES]
    assert [case.name for case in cases if refusal_of(case, "CPU")] == []
    assert len(cases) == 156 or not IS_DOCUMENTED_VERSION


def test_run_node_gives_outputs_by_position_and_by_name():
    outputs = onnx_backend.run_node(helper.make_node("Less", ["a", "b"], ["y"]), [np.float32([1, 3]), np.float32(2)])
    assert outputs[0] is outputs["y"]
    assert outputs[0].dtype == np.bool_
    assert outputs[0].tolist() == [True, False]


def test_the_backend_explains_bad_calls():
    model = cases_of("Relu")[0].model
    assert [onnx_backend.supports_device(name) for name in ("CPU", "GPU", "TPU")] == [True, True, False]
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(onnx.ModelProto())
    with pytest.raises(ArgumentError, match="device must be one of"):
        onnx_backend.prepare(model, "TPU")
    with pytest.raises(ArgumentError, match="0 inputs were given"):
        onnx_backend.prepare(model).run([])
