"""Declares the two kernels of to_fsv16.cl. The first has a bug in its tail lanes, and the second is its fix.

samebits-validate --kernel examples/own_kernel/to_fsv16.cl
"""

from typing import Any

import numpy as np

from validation.own import Run, opencl_kernel

declare = opencl_kernel("reorder", "to_fsv16.cl", dtypes="f32", formats="bfyx", output_formats="b_fs_yx_fsv16")


def _run(problem: Any) -> Run:
    batch, features, height, width = problem.inputs[0].shape
    blocks = (features + 15) // 16
    return Run((16, height * width, batch * blocks), [np.int32(features)], local_size=(16, 1, 1))


@declare
def to_fsv16_buggy(problem: Any) -> Run:
    return _run(problem)


@declare
def to_fsv16_fixed(problem: Any) -> Run:
    return _run(problem)
