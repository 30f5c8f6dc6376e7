"""Checks of integer arguments that tensors and ops share."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts.errors import ArgumentError, ArgumentTypeError

Pairs = tuple[tuple[int, int], ...]
PairsLike = int | Sequence[int | Sequence[int]]


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def integer(value: Any, argument: str, least: int | None = None) -> int:
    try:
        if isinstance(value, (bool, np.bool_)):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{argument} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ArgumentError(f"{argument} must be at least {least}, not {number}")
    return number


def integers(value: Any, argument: str, least: int | None = None) -> tuple[int, ...]:
    """One integer, or a sequence of them, as a tuple."""
    if is_sequence(value):
        return tuple(integer(item, argument, least) for item in value)
    try:
        return (integer(value, argument, least),)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"{argument} must be an integer or a list of integers, not {value!r}") from None


def axis_index(axis: Any, rank: int, argument: str = "axis") -> int:
    """An axis that may count from the end, as one that counts from the start."""
    number = integer(axis, argument)
    if not -rank <= number < rank:
        remedy = f"use {-rank} to {rank - 1}" if rank else "give a tensor with at least one axis"
        raise ArgumentError(f"{argument} {number} is out of range for rank {rank}; {remedy}")
    return number % rank


def pairs(value: Any, count: int, argument: str) -> Pairs:
    """One (lower, upper) pair per axis. An integer stands for both sides, or for all axes."""
    if value is None:
        return ((0, 0),) * count
    if not is_sequence(value):
        (side,) = integers(value, argument, 0)
        return ((side, side),) * count
    entries = [integers(entry, argument, 0) for entry in value]
    if len(entries) != count or any(len(entry) not in (1, 2) for entry in entries):
        given = repr(value) if len(entries) == count else f"a list of {len(entries)}"
        raise ArgumentError(
            f"{argument} must be one integer or {count} (lower, upper) pairs, one per axis, not {given}"
        )
    return tuple((entry[0], entry[-1]) for entry in entries)
