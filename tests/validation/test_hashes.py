import pytest

import refimpl
from validation import hashes
from validation.ops import op_names


@pytest.mark.parametrize("op", op_names())
def test_the_reference_still_gives_the_committed_bits(op):
    assert any(case.problem.op.name == op for _, case in hashes.committed()), "run make hashes ARGS=--add"
    assert [str(case.problem) for case in hashes.changed(refimpl.backend, [op])] == []
