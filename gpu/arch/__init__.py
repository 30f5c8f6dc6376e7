"""What a GPU generation is, as data."""

from gpu.arch.architecture import PORTABLE, Architecture, Feature
from gpu.arch.nvidia import HOPPER, nvidia

__all__ = ["HOPPER", "PORTABLE", "Architecture", "Feature", "nvidia"]
