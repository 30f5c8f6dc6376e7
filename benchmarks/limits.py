"""`python -m benchmarks.limits`: start-up time, growth with size on the CPU, and the Python in a repeat call."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from rich.console import Console
from rich.table import Table

import gpu
import refimpl
from benchmarks.timing import microseconds
from benchmarks.workload import Call, random_array, resident
from gpu.drivers.cuda.kernel import CudaKernel
from gpu.drivers.opencl.kernel import OpenclKernel
from opspec import LeakyRelu, Ops, Quantize, compress_weights

Line = tuple[str, str, str]  # what was measured, the figure and its limit

_ROOT = Path(__file__).parents[1]
_VOLUME = "import numpy; x = numpy.ones((1, 1, 32, 32, 32), 'f4')"
_FIRST_RESULTS = {
    "refimpl.mvn": "import refimpl; refimpl.mvn(x, (2, 3, 4))",
    "gpu.mvn": "import gpu; gpu.mvn(x, (2, 3, 4))",
    "the INT8 brain model on the CPU": "import samebits; samebits.load('examples/brain_unet_int8.onnx', 'cpu').run(x)",
}


def _calls(ops: Ops, scale: int) -> Iterator[tuple[str, Call]]:
    """Each op, on data in proportion to `scale`."""

    def operand(shape: tuple[int, ...], dtype: str) -> Any:
        return resident(ops, random_array(shape, dtype))

    volume, post = operand((1, 32, 4 * scale, 32, 32), "f16"), [LeakyRelu(0.01), Quantize(0.05)]
    yield "reorder", partial(ops.reorder, volume, "b_fs_zyx_fsv16")
    yield "mvn", partial(ops.mvn, volume, (2, 3, 4), post=post)
    yield "topk", partial(ops.topk, operand((1, 131_072 * scale), "f16"), 300)
    yield "resample", partial(ops.resample, volume, scales=(2, 2), mode="linear_onnx")
    filters = ops.prepare(random_array((32, 32, 3, 3, 3), "i8"))
    yield "conv", partial(ops.conv, operand((1, 32, 2 * scale, 16, 16), "i8"), filters, pads=1)
    weights = ops.prepare(compress_weights(random_array((4, 256, 512), "bf16"), "u4", 128))
    offsets = resident(ops, np.arange(1, 5, dtype=np.int32) * 8 * scale)
    rows = operand((32 * scale, 512), "bf16")
    yield "grouped_gemm", partial(ops.grouped_gemm, rows, weights, offsets, accumulate="hopper")


def _first_results() -> Iterator[Line]:
    for name, code in _FIRST_RESULTS.items():
        for _ in range(2):  # the first fills the caches
            started = time.perf_counter()
            subprocess.run([sys.executable, "-c", f"{_VOLUME}; {code}"], cwd=_ROOT, check=True)
        yield f"a new process's first result, {name}", f"{time.perf_counter() - started:.1f} s", "4 s"


def _growth() -> Iterator[Line]:
    """From a size that is already too large for the caches."""
    for (name, small), (_, large) in zip(_calls(refimpl.backend, 128), _calls(refimpl.backend, 1280), strict=True):
        slower = microseconds(large, lambda: None) / microseconds(small, lambda: None)
        larger = _peak_bytes(large) / _peak_bytes(small)
        yield f"ten times the data, refimpl.{name}", f"{slower:.1f}x the time, {larger:.1f}x the memory", "12x"


def _peak_bytes(call: Call) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def python_in_calls() -> Iterator[Line]:
    """All of a call but the driver's enqueue."""
    for name, call in _calls(gpu.on(), 1):
        call()  # probes must really run, since their verdicts are kept on disk
        with (
            mock.patch.object(OpenclKernel, "enqueue", _no_launch),
            mock.patch.object(CudaKernel, "launch", _no_launch),
        ):
            python = microseconds(call, lambda: None)
        yield f"Python in a repeat call, gpu.{name}", f"{python:.1f} us", "10 us"


def _no_launch(*_: Any) -> None:
    return


def main() -> None:
    table = Table("what", "measured", "limit", box=None)
    measures: tuple[Callable[[], Iterator[Line]], ...] = _first_results, python_in_calls, _growth
    for measure in measures:
        for line in measure():
            table.add_row(*line)
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
