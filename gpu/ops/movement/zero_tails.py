"""Zeroes the tail lanes of an output, for kernels that write only logical elements."""

import math

import numpy as np

from gpu.include.addressing import placement_struct, shape_struct
from gpu.ops.movement.transform import BITS_OF_SIZE
from gpu.runtime.launch import Launch, Output, Program, Traits, looping_groups
from layouts import Layout


def zero_tails(y: Layout, traits: Traits, number: int = 0) -> list[Launch]:
    """One launch for each axis that has tail lanes. `number` says which output has this layout."""
    program, launches = Program.of("zero_tails.cl", {"DST": BITS_OF_SIZE[y.itemsize].upper()}), []
    for axis in range(y.rank):
        if y.written[axis] > y.shape[axis]:
            shape, axes = list(y.written), list(y.axes)
            shape[axis] -= y.shape[axis]
            axes[axis] = axes[axis]._replace(lower=axes[axis].lower + y.shape[axis])
            count = math.prod(shape)
            arguments = Output(number), placement_struct(axes), shape_struct(shape), np.int64(count)
            launches.append(Launch(program, "zero_tails", looping_groups(count, traits), arguments))
    return launches
