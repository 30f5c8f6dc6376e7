"""A reorder or a transpose that strides describe on both sides, through transform_blocks.cl."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.include.post import post_code
from gpu.ops.movement.transform import conversion_defines
from gpu.runtime.launch import Declined, Input, Launch, Output, Program, Traits, bytes_ahead, groups_for, require
from gpu.runtime.structs import Struct
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.reorder import Reorder, conversion

_DIGITS = 5
_LINE = 64  # bytes that neighbouring items write together
_SECTOR = 32  # bytes
_SIDE = Struct("transform_blocks.cl", "Side")
_ARGS = Struct("transform_blocks.cl", "BlocksArgs")


class Dimension(NamedTuple):
    """Axes of the output, or parts of blocked ones, that merge on both sides, with their strides."""

    size: int
    source: int
    target: int

    def in_steps_of(self, count: int) -> "Dimension":
        return Dimension(groups_for(self.size, count), self.source * count, self.target * count)


_NONE = Dimension(1, 0, 0)


def dimensions(shape: Sequence[int], sources: Sequence[Axis], targets: Sequence[Axis]) -> list[Dimension]:
    """The output's fastest first."""
    parts = []
    for size, *sides in zip(shape, sources, targets, strict=True):
        require(all(size % side.block == side.lower % side.block == 0 for side in sides), "a block is not whole")
        for step, end in itertools.pairwise(sorted({1, size, *(side.block for side in sides)})):
            parts.append(Dimension(end // step, *(side.offset(step) - side.offset(0) for side in sides)))
    merged: list[Dimension] = []
    for part in sorted(parts, key=lambda part: part.target):
        if merged and part[1:] == merged[-1].in_steps_of(merged[-1].size)[1:]:
            merged[-1] = merged[-1]._replace(size=merged[-1].size * part.size)
        else:
            merged.append(part)
    require(merged and merged[0].target == 1, "the output has no neighbours")
    return merged


def is_slow(problem: Problem[Reorder], sources: Sequence[Axis], is_large: bool) -> str | None:
    """`is_large` says that a kernel which turns tiles round in local memory would be faster at that."""
    x, y = problem.inputs[0], problem.output
    rows, *others = dimensions(y.shape, sources, y.axes)
    if rows.source == 1:
        return None
    columns = next((each for each in others if each.source == 1), _NONE)
    if min(rows.size * y.itemsize, columns.size * x.itemsize) < _SECTOR:
        return "its runs would fill no sector"
    return "tiles in local memory move longer runs" if is_large else None


def launches(problem: Problem[Reorder], traits: Traits, sources: Sequence[Axis] | None = None) -> list[Launch]:
    """`sources` has the input's axis for each of the output's, where they differ."""
    x, y = problem.inputs[0], problem.output
    require(len(problem.inputs) == 1 and not problem.post_varies, "the conversion varies from place to place")
    require(max(x.itemsize, y.itemsize) <= 4, "the elements are 64-bit")
    require(y.written == y.shape, "the output has tail lanes")
    require(max(x.size, y.size) < INDEX_LIMIT // 2, "an index needs more than 30 bits")
    rows, *others = dimensions(y.shape, sources or x.axes, y.axes)
    columns = next((each for each in (rows, *others) if each.source == 1), None)
    if columns is None:
        raise Declined("the input has no neighbours")
    bases, vector = [side.offset([0] * side.rank) for side in (x, y)], 16 // max(x.itemsize, y.itemsize)
    read = math.gcd(vector, columns.size, bases[0], *(each.source for each in (rows, *others) if each is not columns))
    write = math.gcd(vector, rows.size, bases[1], *(each.target for each in others))
    require(vector in (read, write), f"neither side has whole, aligned runs of {vector}")
    if columns is rows:
        require(read == write, f"one side has no whole, aligned runs of {vector}")
        digits = [rows.in_steps_of(write), *others]
    else:
        read = min(read, 4 // x.itemsize) if write == vector else read  # wider ones would scatter the writes
        blocks = rows.in_steps_of(write)
        across = groups_for(blocks.size, groups_for(rows.size * y.itemsize, _LINE))
        others.remove(columns)
        digits = [blocks._replace(size=across), columns.in_steps_of(read), blocks.in_steps_of(across), *others]
    require(len(digits) <= _DIGITS, "it has too many axes")
    sizes, from_strides, to_strides = zip(*digits, *[_NONE] * (_DIGITS - len(digits)), strict=True)
    args = _ARGS(
        digits=map(divisor, sizes[:-1]),
        source=_SIDE(base=bases[0], strides=[stride % 2**32 for stride in from_strides], step=rows.source),
        target=_SIDE(base=bases[1], strides=[stride % 2**32 for stride in to_strides], step=columns.target),
        ahead=bytes_ahead(x),
        items=math.prod(sizes),
        rows=rows.size // write,
    )
    defines = conversion_defines(x, y, conversion(problem)) | {"TERMS": 0, "TURNS": columns is not rows}
    defines |= {"READ_RUN": read, "WRITE_RUN": write}
    post, groups = post_code(problem), groups_for(math.prod(sizes))
    program = Program.of("transform_blocks.cl", defines | post.defines)
    return [Launch(program, "transform_blocks", groups, [Input(0), Output(0), post.table, args])]
