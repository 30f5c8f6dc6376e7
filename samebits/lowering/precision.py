"""Reduced precision: which parts of an f32 model become f16 or bf16, and which must not."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS, NUMPY

PRECISIONS = ("f16", "bf16")


def refuse_overflow(inputs: Iterable[Any], outputs: Mapping[str, Any]) -> None:
    """For an f16 model whose outputs are on the host. An overflow inside it most often ends as NaN."""
    for name, output in outputs.items():
        if _holds_nan(np.asarray(output)) and all(np.isfinite(np.asarray(each)).all() for each in inputs):
            raise ArgumentError(
                f"output {name!r} holds NaN though every input is finite: a value inside the model has probably "
                'passed 65504, the limit of f16. Use precision="bf16", which has the range of f32'
            )


def _holds_nan(array: Any) -> bool:
    if array.dtype == np.float32:
        return bool(np.isnan(array.max(initial=0)))  # one pass, and no mask as large as the output
    return any(array.dtype == NUMPY[each] for each in FLOATS) and bool(np.isnan(array).any())
