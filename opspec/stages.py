"""A problem that is solved by other ops, one after the other."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from layouts.dtypes import Array
from opspec.op import Problem


class Written(NamedTuple):
    """An output of an earlier stage."""

    problem: Problem[Any]
    number: int = 0


class Stage(NamedTuple):
    """A source is the number of one of the call's inputs, a constant, or what an earlier stage has written."""

    problem: Problem[Any]
    sources: Sequence[int | Array | Written]
