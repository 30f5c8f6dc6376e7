"""The facts about a GPU generation that kernels are chosen and tiled by."""

from dataclasses import dataclass
from enum import Enum, IntEnum


class Feature(Enum):
    """Instructions that a variant may need. Each has a portable body in `gpu/include`."""

    MMA = "mma.sync and cp.async"
    WGMMA = "wgmma"
    CACHE_HINTS = "cache hints on loads"


class DotProduct(IntEnum):
    """The bodies of `dp4a.h`, as values of its macro DP4A."""

    PLAIN = 0
    NVIDIA = 1
    KHRONOS = 2
    AMD = 3
    ARM = 4


@dataclass(frozen=True)
class Architecture:
    name: str
    features: frozenset[Feature] = frozenset()
    ptx: int = 0  # NVIDIA's compute capability, which kernels see as the macro PTX
    local_memory: int | None = None  # bytes that a work-group may declare, where that is more than the driver reports
    accumulate: str | None = None  # the rule by which its tensor cores round f16 and bf16 sums, if it is one of ours


PORTABLE = Architecture("portable")  # OpenCL C 1.2 and nothing more
