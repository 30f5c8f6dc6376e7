"""How far another engine's value may be from our recomputation of it."""

import math

import numpy as np

from layouts.dtypes import BYTES, FLOATS, NUMPY, Array, integer_range
from opspec import FakeQuantize
from samebits.ir.graph import Graph
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison, same_shape
from validation.diff.values import Values, name_of

# Room for another order of summation, and for roundings between fused layers.
_SHARE = {"f32": 1e-4, "f16": 4e-3, "bf16": 3e-2}
_OFF_LEVEL = 2e-3  # in steps, for a float that stands for a code


class Allowance:
    """Without a `tolerance`, each dump gets the usual one for its dtype."""

    def __init__(self, graph: Graph, tolerance: Tolerance | None) -> None:
        self._tolerance = tolerance
        kinds = {node.kind for node in graph.nodes}
        self._fakes_codes = "FakeQuantize" in kinds
        self._rounds_to_bytes = any(
            "Quantize" in kind or kind.startswith(("Interpolate", "QLinear", "Resize")) for kind in kinds
        )

    def compared(self, ops: Tracer, value: Value, theirs: Values, may_fold: bool = False) -> Comparison | None:
        """None if the shapes differ. With `may_fold`, the engine may have merged or split axes."""
        if not fits(value, theirs, may_fold):
            return None
        if value.quantized is not None and (codes := self.codes_in(value, theirs)) is not None:
            value, theirs = value.quantized.codes, codes
        ours = ops.known(value)
        theirs = theirs._replace(array=theirs.array.reshape(ours.shape))
        if theirs.is_text and value.dtype not in FLOATS and _is_whole(theirs.array):
            theirs = Values(theirs.array.astype(np.int64))
        if self._tolerance is not None:
            return Comparison.of(Values(ours), theirs, self._tolerance, may_overflow=True)
        usual = self._usual(ours, theirs.array, _level_step(ops, value))
        return Comparison.of(Values(ours), theirs, usual, has_masks=True, may_overflow=True)

    def codes_in(self, value: Value, theirs: Values) -> Values | None:
        """The 8-bit codes that the dump of a dequantized value holds, if it does.

        A FakeQuantize leaves the engine free to store its levels as floats, or as either kind of byte.
        """
        source = value.quantized
        if source is None or not self._fakes_codes or value.is_static:
            return theirs if source is not None and name_of(theirs.array) in BYTES else None
        dtype, array = source.codes.dtype, theirs.array.reshape(value.shape)
        if name_of(array) in BYTES:
            return Values(array if name_of(array) == dtype else (array.view(np.uint8) ^ 0x80).view(NUMPY[dtype]))
        if self._tolerance is not None or name_of(array) not in FLOATS:
            return None
        along = [-1 if axis == source.axis else 1 for axis in range(value.rank)]
        scale, zero_point = (each.reshape(along) for each in (source.scale, source.zero_point))
        with np.errstate(all="ignore"):
            steps = np.where(array == 0, 0, array.astype(np.float32) / scale)
            slack = _OFF_LEVEL + np.abs(steps) * _SHARE[name_of(array)] / 4 + theirs.is_text * 1e-6 / np.abs(scale)
            codes, (least, greatest) = np.rint(steps) + zero_point, integer_range(dtype)
            are_levels = (np.abs(steps - np.rint(steps)) <= slack) & (codes >= least) & (codes <= greatest)
        return Values(codes.astype(NUMPY[dtype])) if are_levels.all() else None

    def _usual(self, ours: Array, theirs: Array, level_step: float) -> Tolerance:
        if name_of(ours) in FLOATS:
            return Tolerance(atol=level_step, rtol=max(_SHARE.get(name_of(each), 0) for each in (ours, theirs)))
        is_boolean = ours.min(initial=0) == 0 and ours.max(initial=0) <= 1  # for which one step would allow anything
        return Tolerance(ulps=int(name_of(ours) in BYTES and self._rounds_to_bytes and not is_boolean))


def fits(value: Value, theirs: Values, may_fold: bool) -> bool:
    return same_shape(value.shape, theirs.array.shape) or (may_fold and math.prod(value.shape) == theirs.array.size)


def _level_step(ops: Tracer, value: Value) -> float:
    """The distance between the levels of a FakeQuantize without codes, which engines round in their own ways."""
    post = ops.producers[value].post if value in ops.producers else ()
    if not post or not isinstance(post[-1], FakeQuantize):
        return 0.0
    low, high, steps = post[-1].parameters[2:]
    return float(np.abs(high - low).max() / steps[0])


def _is_whole(array: Array) -> bool:
    return bool(np.all(np.abs(array.astype(np.float64)) < 2.0**63) and np.all(array == np.rint(array)))
