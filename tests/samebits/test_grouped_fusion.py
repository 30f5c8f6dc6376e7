import numpy as np
import pytest

from opspec import Affine, Quantize, Relu, Sigmoid
from tests.graph_helpers import graph_of, launched, normal, plans_on_and_off


@pytest.mark.parametrize(
    ("post", "fuses"),
    [(Affine(1, 5), False), (Sigmoid(), False), (Quantize(0.1, 3), False), (Quantize(0.1), True), (Relu(), True)],
)
def test_fusion_keeps_what_the_spare_rows_of_a_grouped_gemm_become(post, fuses):
    graph = graph_of(lambda g, x: g.reorder(g.grouped_gemm(x, normal(1, 2, 4), np.int32([1])), post=post), (2, 4))
    fused, _ = plans_on_and_off(graph, "cpu", normal(2, 4), "fusion")
    assert (launched(fused) == ["grouped_gemm"]) == fuses
