import numpy as np
import pytest

import samebits
from layouts import ArgumentTypeError, Layout, Tensor
from opspec import Affine
from tests.graph_helpers import graph_of

X = np.float32([1, 2, 100])
MASKED = np.ma.masked_greater(X, 50)


@pytest.mark.parametrize(
    "call",
    [
        lambda ops: ops.reduce(MASKED, "sum"),
        lambda ops: ops.reduce([[MASKED], [MASKED]], "sum"),
        lambda ops: ops.elementwise("x0", MASKED > 1),
        lambda ops: ops.reorder(X, mean=MASKED),
        lambda ops: ops.reorder(X, out=MASKED.copy()),
        lambda ops: ops.reorder(X, post=Affine(MASKED)),
        lambda ops: ops.prepare(MASKED),
        lambda ops: Tensor(Layout((3,), "f32"), MASKED),
        lambda ops: samebits.Graph().constant(MASKED),
        lambda ops: samebits.load(graph_of(lambda g, x: g.reduce(x, "sum"), (3,)), ops).run(MASKED),
    ],
)
def test_masked_elements_are_refused(ops, call):
    with pytest.raises(ArgumentTypeError, match="has masked elements"):
        call(ops)


def test_a_mask_that_hides_nothing_changes_nothing(ops):
    assert ops.reduce(np.ma.masked_greater(X, 200), "sum") == 103
