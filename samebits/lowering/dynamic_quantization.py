"""Quantization whose scale follows from the data. It stays on the device, so a new input makes no new plan."""

import weakref

from samebits.ir.steps import Value, steps_behind
from samebits.lowering.tracer import Tracer

_REMARK = "takes one scale over the whole batch, so a sample's result depends on the others"
_SCALE = "span = max(x1, 0.0) - min(x0, 0.0); where(span == 0, 1.0, span / 255.0)"

# For each trace, the scales and zero points that are known to be dynamic.
_dynamic: weakref.WeakKeyDictionary[Tracer, set[Value]] = weakref.WeakKeyDictionary()


def quantize_dynamically(ops: Tracer, x: Value) -> tuple[Value, Value, Value]:
    """Codes in u8, their scale and their zero point. The codes span all of x, and 0; zeros alone get the scale 1."""
    low, high = (ops.reduce(x, function, dtype="f32") for function in ("min", "max"))
    scale = ops.elementwise(_SCALE, low, high)
    zero_point = ops.elementwise("rint(0.0 - min(x0, 0.0) / x1)", low, scale, dtype="u8")
    codes = ops.elementwise("rint(x0 / x1) + x2", ops.cast(x, "f32"), scale, zero_point, dtype="u8")
    if not x.is_static:
        _dynamic.setdefault(ops, set()).update((scale, zero_point))
        ops.trace.remarks[ops.producers[codes].name] = _REMARK
    return codes, scale, zero_point


def is_dynamic(ops: Tracer, *parameters: Value | None) -> bool:
    """Whether any of these scales and zero points follows from one that `quantize_dynamically` made."""
    found = _dynamic.get(ops, set())

    def is_settled(value: Value) -> bool:
        return value.is_static or value in found or ops.is_known(value)

    for parameter in (each for each in parameters if each is not None and found):
        for step in steps_behind(parameter, ops.producers, is_settled):
            found.update(() if found.isdisjoint(step.inputs) else step.outputs)
    return not found.isdisjoint(parameters)
