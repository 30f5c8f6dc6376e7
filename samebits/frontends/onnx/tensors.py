"""ONNX's element types and tensors."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from layouts import Tensor
from layouts.dtypes import NUMPY, Array
from opspec.compressed import byte_type
from samebits.frontends.faults import Unsupported
from samebits.frontends.onnx.doubles import Double
from samebits.ir.steps import Constant

DTYPES: dict[int, str] = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.INT8: "i8",
    TensorProto.UINT8: "u8",
    TensorProto.INT32: "i32",
    TensorProto.INT64: "i64",
    TensorProto.BOOL: "bool",  # held as u8, 0 or 1
}
FOUR_BITS: dict[int, str] = {TensorProto.INT4: "i4", TensorProto.UINT4: "u4"}  # held with one code in each byte
INPUT_DTYPES = DTYPES | {kind: byte_type(code_type) for kind, code_type in FOUR_BITS.items()}


def why_not_dtype(element_type: int | None) -> str | None:
    """None for a supported type, and for none at all."""
    if not element_type or element_type in DTYPES:
        return None
    is_named = element_type in TensorProto.DataType.values()
    return f"the dtype {TensorProto.DataType.Name(element_type).lower() if is_named else element_type} is not supported"


def array_of(tensor: onnx.TensorProto) -> Array:
    """It may be f64, in which exporters write some scalars."""
    if tensor.data_type not in (TensorProto.DOUBLE, *FOUR_BITS) and (reason := why_not_dtype(tensor.data_type)):
        raise Unsupported(reason)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Unsupported("its data is in an external file that was not loaded; pass the model's path")
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise Unsupported(f"its data is damaged ({error})") from None
    if tensor.data_type in FOUR_BITS:
        return array.astype(NUMPY[INPUT_DTYPES[tensor.data_type]])
    return array.astype(np.uint8) if array.dtype == np.bool_ else array


def constant_of(array: Array) -> Constant:
    return Double(array) if array.dtype == np.float64 else Constant(Tensor.from_array(array))
