"""Tells whether weights have changed. Only their contents can: many writes leave a tensor's version as it was."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

PIECE_BYTES = 256 << 20  # compared at once, which bounds the scratch memory


class Snapshot:
    """A copy of the tensors' bytes, on their own devices. It keeps their memory alive, but not the tensors."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._placements = _placements(tensors)
        self._pieces = [(views, torch.cat(views)) for views in _pieces(tensors)]

    def matches(self, tensors: Sequence[Any]) -> bool:
        return self._placements == _placements(tensors) and all(
            torch.equal(torch.cat(views) if len(views) > 1 else views[0], copy) for views, copy in self._pieces
        )


def _placements(tensors: Sequence[Any]) -> list[Any]:
    return [(tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()) for tensor in tensors]


def _pieces(tensors: Sequence[Any]) -> Iterator[list[Any]]:
    """Views of the tensors' memory, in groups that one `cat` can join."""
    kinds = defaultdict[Any, list[Any]](list)
    for words in (_words(tensor) for tensor in tensors if tensor.numel()):
        kinds[words.device, words.dtype] += words.split(PIECE_BYTES // words.itemsize)
    for views in kinds.values():
        piece, nbytes = list[Any](), 0
        for view in views:
            if nbytes + view.nbytes > PIECE_BYTES:
                yield piece
                piece, nbytes = [], 0
            piece.append(view)
            nbytes += view.nbytes
        yield piece


def _words(tensor: Any) -> Any:
    """The memory from its first element to its last, as integers: floats would miss -0, and never match a NaN."""
    count = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, nbytes = tensor.storage_offset() * tensor.itemsize, count * tensor.itemsize
    dtype = torch.uint8 if start % 4 or nbytes % 4 else torch.int32
    words = torch.empty(0, dtype=dtype, device=tensor.device)
    return words.set_(tensor.untyped_storage(), start // dtype.itemsize, (nbytes // dtype.itemsize,))
