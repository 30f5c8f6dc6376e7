"""Declares a Python function. It sums in NumPy's order and not in ours, so it is checked within a tolerance.

samebits-validate --kernel examples/own_kernel/numpy_mvn.py
"""

from typing import Any

import numpy as np

from validation.own import python_kernel

PARAMETERS = {"eps": 1e-5, "eps_mode": "inside_sqrt", "normalize_variance": True}


@python_kernel("mvn", dtypes="f16", parameters=PARAMETERS, values=("normal", "offset", "outlier"), ulps=1, atol=1e-5)
def numpy_mvn(problem: Any, inputs: Any, outputs: Any) -> Any:
    x, axes = np.asarray(inputs[0], np.float64), problem.op.axes
    centred = x - x.mean(axes, keepdims=True)
    return (centred / np.sqrt(np.mean(centred**2, axes, keepdims=True) + 1e-5)).astype(np.float16)
