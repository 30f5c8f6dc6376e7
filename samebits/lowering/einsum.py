"""Einstein sums, as diagonals, sums, transposes and matrix products. Operands are multiplied from left to right."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from layouts import ArgumentError
from samebits.ir.steps import Value
from samebits.lowering.products import plain_product
from samebits.lowering.reductions import reduced
from samebits.lowering.tracer import Tracer

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_BROADCAST = "543210"  # labels for the axes of an ellipsis, which align at the end


class _Operand(NamedTuple):
    value: Value
    labels: str  # one for each axis


def why_not_equation(equation: str) -> str | None:
    if re.fullmatch(f"{_TERM}(?:,{_TERM})*(?:->{_TERM})?", equation.replace(" ", "")):
        return None
    return f"the equation {equation[:80]!r} is not supported; write it like 'bij,bjk->bik'"


def einsum(ops: Tracer, equation: str, values: Sequence[Value]) -> Any:
    terms, result = _labels(equation, values)
    sizes: dict[str, int] = {}
    for value, labels in zip(values, terms, strict=True):
        for label, size in zip(labels, value.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise ArgumentError(f"in {equation!r}, axes of sizes {sizes[label]} and {size} must be equal")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    total, *rest = (_diagonal(ops, _Operand(*each), sizes) for each in zip(values, terms, strict=True))
    for number, operand in enumerate(rest, 2):
        total = _product(ops, total, operand, result + "".join(terms[number:]), sizes)
    return _ordered(ops, _summed(ops, total, result), result)


def _labels(equation: str, values: Sequence[Value]) -> tuple[list[str], str]:
    if reason := why_not_equation(equation):
        raise ArgumentError(reason)
    left, arrow, result = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(values):
        raise ArgumentError(f"{equation!r} must have one term for each of the {len(values)} inputs")
    terms = []
    for term, value in zip(left.split(","), values, strict=True):
        terms.append(term.replace("...", _BROADCAST[len(_BROADCAST) - value.rank + len(term) - 3 :]))
        if len(terms[-1]) != value.rank:
            raise ArgumentError(f"the term {term!r} does not fit an input with {value.rank} axes")
    used = "".join(terms)
    result = (
        result if arrow else "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    )
    result = result.replace("...", "".join(label for label in _BROADCAST if label in used))
    if len(set(result).intersection(used)) != len(result):
        raise ArgumentError(f"the result of {equation!r} must name axes of its inputs, each once")
    return terms, result


def _diagonal(ops: Tracer, x: _Operand, sizes: Mapping[str, int]) -> _Operand:
    """One axis for each label, at its full size."""
    value, labels = x.value, "".join(dict.fromkeys(x.labels))
    if value.shape != (full := tuple(sizes[label] for label in x.labels)):
        value = ops.expand(value, full)
    if labels != x.labels:
        index = ", ".join(f"i{labels.index(label)}" for label in x.labels)
        value = ops.elementwise(f"x0[{index}]", value, shape=[sizes[label] for label in labels], dtype=value.dtype)
    return _Operand(value, labels)


def _summed(ops: Tracer, x: _Operand, kept: Collection[str]) -> _Operand:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    labels = "".join(label for label in x.labels if label in kept)
    return _Operand(reduced(ops, x.value, "sum", axes, keepdims=False), labels) if axes else x


def _ordered(ops: Tracer, x: _Operand, labels: str) -> Any:
    return x.value if labels == x.labels else ops.transpose(x.value, [x.labels.index(label) for label in labels])


def _product(ops: Tracer, a: _Operand, b: _Operand, kept: str, sizes: Mapping[str, int]) -> _Operand:
    a, b = _summed(ops, a, kept + b.labels), _summed(ops, b, kept + a.labels)
    batch = "".join(label for label in a.labels if label in b.labels and label in kept)
    inner = "".join(label for label in a.labels if label not in kept)
    rows, columns = ("".join(label for label in x.labels if label not in batch + inner) for x in (a, b))

    def matrices(x: _Operand, *groups: str) -> Value:
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return ops.reshape(_ordered(ops, x, "".join(groups)), shape if batch else shape[1:])

    is_transposed = bool(inner and columns) and b.labels[-1] in inner
    right = matrices(b, batch, columns, inner) if is_transposed else matrices(b, batch, inner, columns)
    product = plain_product(ops, matrices(a, batch, rows, inner), right, transpose_b=is_transposed)
    return _Operand(ops.reshape(product, [sizes[label] for label in batch + rows + columns]), batch + rows + columns)
