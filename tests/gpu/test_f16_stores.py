"""A product of -0 keeps its sign when it is stored as f16."""

import numpy as np

from gpu.runtime import source
from opspec import Silu


def test_silu_of_a_large_negative_number_is_minus_zero(ops):
    y = ops.reorder(np.float16([-200, -60000]), post=[Silu()])
    assert np.asarray(y).view(np.uint16).tolist() == [0x8000, 0x8000]


def test_only_numeric_h_converts_to_f16():
    assert [name for name in source.KERNEL_FILES if "vstore_half" in source.kernel_file(name)] == ["numeric.h"]
