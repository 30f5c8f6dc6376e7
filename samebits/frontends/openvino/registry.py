"""Converters, by the type and the version of their layer.

A converter is called once for each set of input shapes. It takes the tracer, the layer's inputs and, as keyword-only
parameters, its attributes, whose annotations say how their text is read: so the signature says what is supported.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from samebits.frontends.faults import Unsupported
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

Ints = Sequence[int]
ElementType = Literal["f32", "f16", "bf16", "i8", "u8", "i32", "i64", "boolean"]
IndexType = Literal["i32", "i64"]
Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_BROADCASTS = Literal["numpy", "none", "explicit"]  # with the last two, the shapes are equal


class Converter(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    most_outputs: int | None  # the layer's later outputs are not supported
    is_sized_by_data: bool  # as in a `Node`

    def lowering(self, inputs: int, given: Mapping[str, str]) -> Callable[..., Any]:
        keywords = {}
        for attribute, text in given.items():
            parameter = self.signature.parameters.get(attribute.replace("-", "_"))
            if attribute == "auto_broadcast":
                _parsed(attribute, text, _BROADCASTS)
            elif parameter is None or parameter.kind is not parameter.KEYWORD_ONLY:
                raise Unsupported(f"the attribute {attribute} is not supported")
            else:
                keywords[parameter.name] = _parsed(attribute, text, parameter.annotation)
        try:
            self.signature.bind(None, *[None] * inputs, **keywords)
        except TypeError as error:
            raise Unsupported(f"its inputs or attributes do not fit ({error})") from None
        return partial(self.function, **keywords)


CONVERTERS: dict[str, dict[str, Converter]] = {}


def converter(
    layer_type: str, *opsets: int, most_outputs: int | None = None, is_sized_by_data: bool = False
) -> Callable[[Function], Function]:
    """Registers a converter. A layer's version is the opset that brought its present meaning."""

    def register(function: Function) -> Function:
        entry = Converter(function, inspect.signature(function), most_outputs, is_sized_by_data)
        CONVERTERS.setdefault(layer_type, {}).update({f"opset{opset}": entry for opset in opsets})
        return function

    return register


def find_converter(layer_type: str, version: str) -> Converter:
    if layer_type not in CONVERTERS:
        raise Unsupported(f"the layer type {layer_type} is not supported")
    versions = CONVERTERS[layer_type]
    if version not in versions:
        raise Unsupported(f"{layer_type} of {version} is not supported, only that of {', '.join(sorted(versions))}")
    return versions[version]


def numbers(ops: Tracer, given: Value | None) -> list[Any]:
    """What an input holds that stands for sizes, axes or scales. Empty if it is absent."""
    return [] if given is None else ops.known(given).reshape(-1).tolist()


def number(ops: Tracer, given: Value) -> Any:
    return ops.known(given).item()


def _parsed(attribute: str, text: str, kind: Any) -> Any:
    word = text.strip().lower()
    if get_origin(kind) is Literal:
        if word not in get_args(kind):
            raise Unsupported(f"{attribute} {text[:40]!r} is not one of {', '.join(get_args(kind))}")
        return word
    try:
        if get_origin(kind) is Sequence:
            return [get_args(kind)[0](each) for each in word.split(",")] if word else []
        return _FLAGS[word] if kind is bool else kind(text)
    except (ValueError, KeyError):
        raise Unsupported(f"{attribute} cannot be {text[:40]!r}") from None
