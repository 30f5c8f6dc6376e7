"""Other rows again, with the GPU held to what another kind has. These are not that kind's times."""

from dataclasses import replace
from typing import Any

from benchmarks.workload import Workload
from benchmarks.workloads import gemm, stock, unet

_ROWS = {each.id: each for module in (gemm, stock, unet) for each in module.WORKLOADS}


def _posed(name: str, row: str, pose: str, **target: Any) -> Workload:
    title, alone = f"{row} in the pose {pose}", {"speedup": None, "cpu_speedup": None, "with_portable": False}
    return replace(_ROWS[row], id=name, title=title, pose=pose, group=name, **(alone | target))


WORKLOADS = [
    _posed("P1", "N1-i8", "portable", microseconds=15_000),
    _posed("P2-i8", "G4-i8", "portable", tera_ops=80),
    _posed("P2-f32", "G4-f32", "portable", tera_ops=45),
    _posed("P4-nnunet", "N1-i8", "sm_86", within=(1.6, "N1-i8")),
    _posed("P4-resnet", "E2-i8", "sm_86", within=(1.6, "E2-i8")),
    _posed("P5-nnunet", "N1-f16", "sm_120", within=(1.7, "N1-f16")),
    _posed("P5-matmul", "G4-f16", "sm_120", within=(1.7, "G4-f16")),
]
