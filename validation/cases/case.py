"""A case, and the replay string that carries it whole."""

import base64
import binascii
import dataclasses
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layouts import ArgumentError, Layout
from layouts.dtypes import Array
from opspec import PostOp
from opspec.op import Op, Problem, describe
from validation.cases.dice import Dice
from validation.cases.values import Data, generate

_PREFIX = "sb1-"  # the format's version
_LONGEST_TEXT = 1 << 26


@dataclass(frozen=True)
class Case:
    problem: Problem[Any]
    data: tuple[Data, ...]

    def inputs(self) -> list[Array]:
        return [generate(data, x.shape, x.dtype) for data, x in zip(self.data, self.problem.inputs, strict=True)]


Family = Callable[[Dice], Case]


def to_replay_string(case: Case) -> str:
    text = json.dumps(_encode(case), separators=(",", ":"))
    return _PREFIX + base64.urlsafe_b64encode(zlib.compress(text.encode(), 9)).decode().rstrip("=")


def from_replay_string(string: str) -> Case:
    """Terminals and mail wrap long lines, so white space and enclosing quotes are ignored."""
    string = "".join(string.split()).strip("'\"`\u2018\u2019\u201c\u201d\ufeff")
    if not string.startswith(_PREFIX):
        raise ArgumentError(f"a replay string starts with {_PREFIX!r}; this one is damaged, or from a later version")
    try:
        inflater = zlib.decompressobj()
        text = inflater.decompress(base64.urlsafe_b64decode(string.removeprefix(_PREFIX) + "=="), _LONGEST_TEXT)
        case = _decode(json.loads(text))
        problem = case.problem
        # Kernels trust a problem's layouts, so a stored one passes the checks of a call again.
        out = problem.output if len(problem.outputs) == 1 else None
        checked = describe(problem.op, problem.inputs, post=problem.post, out=out)
        if not inflater.eof or checked != problem or len(case.data) != len(problem.inputs):
            raise ValueError("its parts do not fit together")
    except (binascii.Error, zlib.error, ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
        raise ArgumentError(f"the replay string is cut short or damaged ({error}); copy all of it again") from None
    return case


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: _encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"": type(value).__name__} | fields
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [_encode(item) for item in value] if isinstance(value, (tuple, list)) else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        known = {kind.__name__: kind for kind in (Case, Problem, Layout, Data, *_subclasses(Op), *_subclasses(PostOp))}
        return known[value[""]](**{name: _decode(item) for name, item in value.items() if name})
    return tuple(_decode(item) for item in value) if isinstance(value, list) else value


def _subclasses(base: Any) -> list[Any]:
    return [kind for child in base.__subclasses__() for kind in (child, *_subclasses(child))]
