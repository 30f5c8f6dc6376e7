"""The variants of every op that `opspec.selection` describes: slices, transposes, broadcasts and repeats."""

from collections.abc import Callable
from functools import partial

from gpu.ops.movement import transform_blocks, transpose_tiles
from gpu.ops.movement.index_select import Along, IndexSelect
from gpu.ops.movement.transform import Transform
from gpu.runtime.launch import Launch, Traits, Variant, also_for_nvidia, require
from opspec.op import Problem
from opspec.ops.reorder import conversion
from opspec.ops.transpose import Transpose
from opspec.selection import Move, Selecting, as_reorder

_TILES_PAY_FROM = 8192  # elements for each compute unit


def _view(problem: Problem[Selecting], traits: Traits) -> list[Launch]:
    """A box of the input is a tensor with more padding, which reorder's kernels can read."""
    x = problem.inputs[0]
    selection = problem.op.selection(x)
    is_box = selection.moves == tuple(map(Move, range(x.rank)))
    require(is_box and not any(selection.wraps(x, axis) for axis in range(x.rank)), "it is not a box of the input")
    for axis, (first, size) in enumerate(zip(selection.first, selection.shape, strict=True)):
        x = x.view(axis, first, first + size)
    reorder = as_reorder(problem, x)
    return Transform(reorder, x, problem.output, conversion(reorder)).with_table_if_faster(traits)


def _blocks(problem: Problem[Transpose], traits: Traits) -> list[Launch]:
    return transform_blocks.launches(
        as_reorder(problem, problem.inputs[0]), traits, transpose_tiles.moved_axes(problem)
    )


def _blocks_are_slow(problem: Problem[Transpose], traits: Traits) -> str | None:
    (x,), y = problem.inputs, problem.output
    is_large = y.count > _TILES_PAY_FROM * traits.compute_units and all(axis.block == 1 for axis in (*x.axes, *y.axes))
    return transform_blocks.is_slow(as_reorder(problem, x), transpose_tiles.moved_axes(problem), is_large)


def _selected(
    kernel: Callable[[IndexSelect, Traits], Launch], problem: Problem[Selecting], traits: Traits
) -> list[Launch]:
    x = problem.inputs[0]
    selection = problem.op.selection(x)
    axes = [
        Along() if axis is None else Along(x.axes[axis], x.shape[axis], selection.first[axis], step)
        for axis, step in selection.moves
    ]
    return [kernel(IndexSelect(as_reorder(problem, x), axes, selection.base(x)), traits)]


VARIANTS = (
    *also_for_nvidia(Variant("blocks", _blocks, slow_when=_blocks_are_slow, only_for="transpose")),
    Variant("packs", partial(_selected, IndexSelect.packs)),
    Variant("view", _view),
    *also_for_nvidia(
        Variant("tiles", transpose_tiles.launches, slow_when=transpose_tiles.is_slow, only_for="transpose")
    ),
    Variant("lanes", partial(_selected, IndexSelect.lanes)),
    Variant("general", partial(_selected, IndexSelect.general)),
)
