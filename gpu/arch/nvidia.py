"""NVIDIA's generations."""

from gpu.arch.architecture import Architecture, Feature

_KB = 1024
_MMA = frozenset([Feature.MMA])

HOPPER = Architecture("Hopper", frozenset(Feature), ptx=90, local_memory=227 * _KB, accumulate="hopper")

# Blackwell has no wgmma, but its mma.sync rounds as Hopper's does. Ampere's and Ada's keep one bit less.
GENERATIONS = {
    each.ptx: each
    for each in (
        Architecture("sm_80", _MMA, 80, 163 * _KB),  # A100
        Architecture("sm_86", _MMA, 86, 99 * _KB),  # RTX 30, A10
        Architecture("sm_87", _MMA, 87, 163 * _KB),  # Orin
        Architecture("sm_89", _MMA, 89, 99 * _KB),  # RTX 40, L4
        HOPPER,  # H100, H200
        Architecture("sm_100", _MMA, 100, 227 * _KB, "hopper"),  # B200
        Architecture("sm_103", _MMA, 103, 227 * _KB, "hopper"),  # B300
        Architecture("sm_120", _MMA, 120, 99 * _KB, "hopper"),  # RTX 50
        Architecture("sm_121", _MMA, 121, 99 * _KB, "hopper"),  # GB10
    )
}


def nvidia(capability: int) -> Architecture:
    """The generation of a compute capability, such as 86 for an RTX 3090."""
    unlisted = Architecture(f"sm_{capability}", _MMA if 80 <= capability < 130 else frozenset(), capability)
    return GENERATIONS.get(capability, unlisted)
