"""Puts kernels side by side in the graph that a caller is capturing."""

from collections.abc import Sequence
from typing import Any

from gpu.drivers.cuda.kernel import CudaKernel
from gpu.drivers.cuda.loader import check, cuda, with_edge_data
from gpu.drivers.interface import Predecessors


def capture_branches(kernels: Sequence[CudaKernel], predecessors: Predecessors, stream: int) -> None:
    """Adds kernels to a stream's capture: all after its earlier work, and before its later work."""
    start, nodes, ends = _last_nodes(stream), list[Any](), set[int]()
    try:
        for number, (kernel, before) in enumerate(zip(kernels, predecessors, strict=True)):
            _continue_from([nodes[each] for each in before] or start, stream)
            kernel.launch(stream, is_captured=True)
            nodes += _last_nodes(stream)
            ends = ends.difference(before) | {number}
    finally:
        _continue_from([nodes[each] for each in ends] or start, stream)


def _last_nodes(stream: int) -> list[Any]:
    info = cuda().cuStreamGetCaptureInfo(stream)
    check(info)
    return list(info[4])


def _continue_from(nodes: list[Any], stream: int) -> None:
    replace = cuda().CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
    check(with_edge_data("cuStreamUpdateCaptureDependencies")(stream, nodes, None, len(nodes), replace))
