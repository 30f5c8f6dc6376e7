"""Gather's variants: whole rows, or the elementwise kernels on a subscript."""

import math

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.ops.elementwise import elementwise
from gpu.runtime.launch import GROUP, Input, Launch, Output, Program, Traits, Variant, groups_for, require
from opspec.op import Problem
from opspec.ops.gather import Gather, as_elementwise

_WORDS = {16: "uint4", 4: "uint"}


def _rows(problem: Problem[Gather], traits: Traits) -> list[Launch]:
    (x, indices), y = problem.inputs, problem.output
    require(not problem.op.elements, "picks single elements")
    require(not problem.post and x.dtype == y.dtype, "does more than copy")
    require(x.is_dense and indices.is_dense and y.is_dense, "has padding or a format")
    axis = problem.op.axis % x.rank
    row_bytes = math.prod(x.shape[axis + 1 :]) * x.itemsize
    width = 16 if row_bytes % 16 == 0 else 4
    require(row_bytes % width == 0, "a row is not a whole number of words")
    count = y.nbytes // width
    require(count < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
    program = Program.of("gather_rows.cl", {"WORD": _WORDS[width], "INDEX": indices.dtype.upper()})
    sizes = [divisor(row_bytes // width), divisor(indices.count), np.int64(x.shape[axis]), np.uint32(count)]
    return [Launch(program, "gather_rows", groups_for(count), [Input(0), Input(1), Output(0), *sizes])]


VARIANTS = (
    Variant("rows", _rows),
    Variant("runs", lambda problem, traits: elementwise.runs(as_elementwise(problem), traits)),
    Variant("general", lambda problem, traits: elementwise.general(as_elementwise(problem), traits)),
)
