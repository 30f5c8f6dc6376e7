"""How a variant describes its work. Descriptions are plain values, made without a device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpu.arch import PORTABLE, Architecture, DotProduct, Feature
from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem

GROUP = 256  # the work-group size of most kernels; AMD's GPUs allow no more by default
_MOST_AHEAD = 4 << 20  # bytes


class Traits(NamedTuple):
    """What variants may know about a device."""

    is_gpu: bool
    compute_units: int
    local_memory: int  # bytes, as reported
    max_group: int
    arch: Architecture = PORTABLE  # a variant sees the device's own only if it needs one of its features
    argument_bytes: int = 1024  # of one launch; OpenCL promises this much
    dot_product: DotProduct = DotProduct.PLAIN  # any variant may use it; PLAIN, which is false, takes four multiplies

    @property
    def is_emulated(self) -> bool:
        """For a variant with vendor instructions: whether their portable bodies will run in their place."""
        return self.arch is PORTABLE


class Declined(Exception):
    """Raised by a variant that cannot solve a problem. The message says why."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Program:
    """A kernel file and the macros compiled into it. Sizes and strides never belong here."""

    file: str
    defines: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, file: str, defines: Mapping[str, Any]) -> "Program":
        values = {name: str(int(value) if isinstance(value, bool) else value) for name, value in defines.items()}
        return cls(file, tuple(sorted(values.items())))


class Input(NamedTuple):
    number: int


class Output(NamedTuple):
    number: int


@dataclass(frozen=True, eq=False)
class Scratch:
    """A buffer with unknown contents that lives for one run. Launches that name the same object share it."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class Constant:
    """A table that is uploaded once, with the plan."""

    values: Array


@dataclass(frozen=True, eq=False)
class Packed:
    """An input in the form that a kernel wants: made once for a prepared tensor, and at each run for any other.

    `launches` read `Input(source)` and write `Output(0)`, which here means this buffer. `key` names the form in full.
    `unpacking` reads this buffer as `Input(0)` and writes all of the input again. With it, a prepared tensor need not
    keep both.
    """

    source: int
    key: tuple[Any, ...]
    nbytes: int
    launches: Sequence["Launch"]
    unpacking: Sequence["Launch"] = ()


@dataclass(frozen=True)
class Launch:
    """An argument is one of the buffers above, None for a null pointer, a NumPy scalar, or the bytes of a struct."""

    program: Program
    kernel: str
    groups: int | tuple[int, ...]
    arguments: Sequence[Any]
    group_size: int = GROUP
    # The positions of the buffers that the kernel reads before `wait_for_earlier_kernels`. It starts early only if each
    # is null, a `Constant`, a prepared input or the packed form of one.
    reads_early: tuple[int, ...] = ()

    @property
    def argument_bytes(self) -> int:
        """At most: each argument is counted as whole 8-byte words."""
        return sum(-(-len(each) // 8) * 8 if isinstance(each, bytes) else 8 for each in self.arguments)


Launcher = Callable[[Problem[Any], Traits], Sequence[Launch]]  # raises Declined


@dataclass(frozen=True)
class Variant:
    """One way to solve an op's problems."""

    name: str
    launches: Launcher
    # Why automatic choice should pass over it for a problem that it could solve. Forcing it ignores this.
    slow_when: Callable[[Problem[Any], Traits], str | None] | None = None
    # The vendor instructions that it uses. Without them it runs only when forced, on their portable bodies.
    needs: Feature | None = None
    # Why a device cannot run it at all.
    unsupported: Callable[[Traits], str | None] | None = None
    # Where several ops share a list of variants, the one op that this variant is for.
    only_for: str | None = None
    # Its other tiles for a problem that it accepts, by name, the most promising first. Tuning times them.
    tiles: Callable[[Problem[Any], Traits], Mapping[str, Launcher]] | None = None


def also_for_nvidia(variant: Variant) -> tuple[Variant, Variant]:
    """A portable variant, and before it its twin, with the shuffles and conversions of `mma.sync`'s generation."""

    def is_the_same(traits: Traits) -> str | None:
        return f"without NVIDIA's instructions it is {variant.name}" if traits.is_emulated else None

    return replace(variant, name=f"nvidia_{variant.name}", needs=Feature.MMA, unsupported=is_the_same), variant


def bytes_ahead(x: Layout) -> np.uint32:
    """For `fetch_ahead`. A larger input gains nothing from it, and most of a view is never read."""
    return np.uint32(x.nbytes // 16 * 16 if x.nbytes <= _MOST_AHEAD and x.size <= 2 * x.count else 0)


def lacks_dot_product(_: Problem[Any], traits: Traits) -> str | None:
    """A `slow_when` for the variants that are built on `dp4a.h`."""
    return None if traits.dot_product else "the device has no instruction for the dot product of bytes"


def lacks_hopper_rule(traits: Traits) -> str | None:
    """Why tensor cores may take no floats. It is the `unsupported` of the variants that take nothing else."""
    return None if traits.is_emulated or traits.arch.accumulate == "hopper" else "its tensor cores round differently"


def groups_for(items: int, group_size: int = GROUP) -> int:
    return -(-items // group_size)


def looping_groups(items: int, traits: Traits) -> int:
    """For a kernel whose items step through all the work: enough to fill the device."""
    return min(groups_for(items), 64 * traits.compute_units)


def power_of_two_above(number: int) -> int:
    """The least power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()
