"""NVIDIA's generations."""

from gpu.arch.architecture import Architecture, Feature

HOPPER = Architecture("Hopper", frozenset(Feature), ptx=90, local_memory=227 * 1024, accumulate="hopper")


def nvidia(capability: int) -> Architecture:
    """The generation of a compute capability, such as 86 for an RTX 3090."""
    if capability == HOPPER.ptx:
        return HOPPER
    has_mma = 80 <= capability < 130
    return Architecture(f"sm_{capability}", frozenset([Feature.MMA] if has_mma else []), ptx=capability)
