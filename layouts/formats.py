"""Memory formats, parsed from their names."""

import re
from dataclasses import dataclass
from functools import lru_cache

from layouts.errors import ArgumentError, ArgumentTypeError

MAX_RANK = 6
MAX_BLOCK = 256
PLAIN = "plain"

_AXIS_LETTERS = {4: "bfyx", 5: "bfzyx"}
_TOKEN = re.compile(r"([bf])sv([1-9][0-9]{0,3})|([bf])s|([bfzyx]+)")


@dataclass(frozen=True)
class Format:
    """A memory order, slowest first: the `outer` axes, then the positions inside the blocks of the `inner` axes."""

    name: str
    outer: tuple[int, ...]
    inner: tuple[int, ...]
    blocks: tuple[int, ...]  # one per logical axis; 1 where the axis is not blocked

    @property
    def is_plain(self) -> bool:
        return not self.inner and self.outer == tuple(range(len(self.outer)))


def parse_format(name: str, rank: int) -> Format:
    """The format of that name for a tensor of that rank. "plain" is row-major order at any rank."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f"format must be a name such as 'bfyx' or 'b_fs_yx_fsv16', not {name!r}")
    if rank > MAX_RANK:
        raise ArgumentError(f"rank {rank} is more than the limit of {MAX_RANK}; merge some axes")
    parsed = _plain(rank) if name == PLAIN else _parse(name)
    if len(parsed.outer) != rank:
        remedy = f"a name with the letters {_AXIS_LETTERS[rank]}" if rank in _AXIS_LETTERS else "'plain'"
        raise ArgumentError(f"format {name!r} has {len(parsed.outer)} axes but the tensor has {rank}; use {remedy}")
    return parsed


@lru_cache
def _plain(rank: int) -> Format:
    return Format(_AXIS_LETTERS.get(rank, PLAIN), tuple(range(rank)), (), (1,) * rank)


@lru_cache(maxsize=256)
def _parse(name: str) -> Format:
    unknown = ArgumentError(
        f"format {name!r} is unknown; name each of b, f, (z,) y and x once, slowest first, "
        "as in 'bfyx', 'bzyxf' or 'b_fs_yx_fsv16'"
    )
    order, split = "", ""
    sizes: list[tuple[str, int]] = []
    for token in name.split("_"):
        match = _TOKEN.fullmatch(token)
        if match is None or (sizes and not match[1]):
            raise unknown
        if match[1]:
            sizes.append((match[1], int(match[2])))
        else:
            order += match[3] or match[4]
            split += match[3] or ""
    letters = _AXIS_LETTERS.get(len(order), "")
    if sorted(order) != sorted(letters) or sorted(split) != sorted(letter for letter, _ in sizes):
        raise unknown
    if any(size & (size - 1) or not 2 <= size <= MAX_BLOCK for _, size in sizes):
        raise ArgumentError(f"format {name!r}: a block size must be a power of two from 2 to {MAX_BLOCK}")
    return Format(
        name,
        outer=tuple(letters.index(letter) for letter in order),
        inner=tuple(letters.index(letter) for letter, _ in sizes),
        blocks=tuple(dict(sizes).get(letter, 1) for letter in letters),
    )
