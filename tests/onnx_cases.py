"""ONNX's own single-node cases, for the ops that have a converter."""

import importlib
import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases

from samebits import onnx_backend
from samebits.frontends.onnx.registry import CONVERTERS

# Importing every module of cases takes half a minute, so only those of these ops are.
_MODULES = {
    **{"And": "and_", "Not": "not_", "Or": "or_", "If": "if_", "Range": "rangeop"},
    **{"GreaterOrEqual": "greater_or_equal", "LessOrEqual": "less_or_equal"},
    **{"BatchNormalization": "batch_normalization", "InstanceNormalization": "instance_normalization"},
    **{"ReduceLogSum": "reduce_log_sum", "ReduceLogSumExp": "reduce_log_sum_exp"},
}
OPS = sorted(["If", *(op for domain, op in CONVERTERS if not domain)])


@cache
def cases_of(op):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        importlib.import_module(f"{node_cases.__name__}.{_MODULES.get(op, op.lower())}")
    single = (case for case in node_cases._NodeTestCases if "_expanded" not in case.name)
    return [case for case in single if [node.op_type for node in case.model.graph.node] == [op]]


def refusal_of(case, device):
    """Why a case is refused at load; or None, once its outputs have been checked."""
    try:
        model = onnx_backend.prepare(case.model, device)
    except (ValueError, TypeError) as reason:
        return str(reason)
    for inputs, expected in case.data_sets:
        for actual, wanted in zip(model.run([_array(x) for x in inputs]), map(_array, expected), strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), case.name
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, wanted, case.name)
            else:
                rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol  # as in ONNX's runner
                np.testing.assert_allclose(np.float64(actual), np.float64(wanted), rtol, case.atol, err_msg=case.name)
    return None


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
