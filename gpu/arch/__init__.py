"""What a GPU generation is, as data."""

from gpu.arch.architecture import PORTABLE, Architecture, DotProduct, Feature
from gpu.arch.nvidia import GENERATIONS, HOPPER, nvidia

__all__ = ["GENERATIONS", "HOPPER", "PORTABLE", "Architecture", "DotProduct", "Feature", "nvidia"]
