"""How far another engine's value may be from our recomputation of it."""

import math

import numpy as np

from layouts.dtypes import BYTES, FLOATS, Array
from samebits.ir.graph import Graph
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison, same_shape
from validation.diff.values import Values, name_of

# Room for another order of summation, and for roundings between fused layers.
_SHARE = {"f32": 1e-4, "f16": 4e-3, "bf16": 3e-2}


class Allowance:
    """Without a `tolerance`, each dump gets the usual one for its dtype."""

    def __init__(self, graph: Graph, tolerance: Tolerance | None) -> None:
        self._tolerance = tolerance
        kinds = {node.kind for node in graph.nodes}
        self._rounds_to_bytes = any("Quantize" in kind or kind.startswith(("QLinear", "Resize")) for kind in kinds)

    def compared(self, ops: Tracer, value: Value, theirs: Values, may_fold: bool = False) -> Comparison | None:
        """None if the shapes differ. With `may_fold`, the engine may have merged or split axes."""
        if not fits(value, theirs, may_fold):
            return None
        if holds_codes(value, theirs):
            assert value.quantized is not None
            value = value.quantized.codes
        ours = ops.known(value)
        theirs = theirs._replace(array=theirs.array.reshape(ours.shape))
        if theirs.is_text and value.dtype not in FLOATS and _is_whole(theirs.array):
            theirs = Values(theirs.array.astype(np.int64))
        if self._tolerance is not None:
            return Comparison.of(Values(ours), theirs, self._tolerance)
        return Comparison.of(Values(ours), theirs, self._usual(ours, theirs.array), has_masks=True)

    def _usual(self, ours: Array, theirs: Array) -> Tolerance:
        if name_of(ours) in FLOATS:
            return Tolerance(rtol=max(_SHARE.get(name_of(each), 0) for each in (ours, theirs)))
        is_boolean = ours.min(initial=0) == 0 and ours.max(initial=0) <= 1  # for which one step would allow anything
        return Tolerance(ulps=int(name_of(ours) in BYTES and self._rounds_to_bytes and not is_boolean))


def fits(value: Value, theirs: Values, may_fold: bool) -> bool:
    return same_shape(value.shape, theirs.array.shape) or (may_fold and math.prod(value.shape) == theirs.array.size)


def holds_codes(value: Value, theirs: Values) -> bool:
    """Whether the dump of a dequantized value is of the 8-bit codes that it stands for."""
    return value.quantized is not None and name_of(theirs.array) in BYTES


def _is_whole(array: Array) -> bool:
    return bool(np.all(np.abs(array.astype(np.float64)) < 2.0**63) and np.all(array == np.rint(array)))
