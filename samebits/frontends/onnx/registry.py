"""Converters, by the name of their ONNX op.

A converter is called once for each set of input shapes. It takes the tracer, the node's inputs (None for one that is
absent) and, as keyword-only parameters, its attributes: so the signature says what is supported. It may also ask for
`opset`, for `outputs`, the number of the node's outputs, for `fed`, the positions of those inputs that are inputs
of the graph, and for `code_type`, which tells 4-bit codes from bytes. It returns values or arrays.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from samebits.frontends.faults import Unsupported
from samebits.frontends.onnx.doubles import keeping_doubles
from samebits.frontends.onnx.old_opsets import current_attributes, with_broadcasting

Ints = Sequence[int] | None  # an attribute that may be absent
Function = TypeVar("Function", bound=Callable[..., Any])
Refusal = Callable[[Mapping[str, Any]], str | None]


class Converter(NamedTuple):
    op_type: str
    function: Callable[..., Any]
    refuses: Refusal | None
    others: Collection[str]
    is_sized_by_data: bool

    def lowering(self, inputs: int, given: Mapping[str, Any], context: Mapping[str, Any]) -> Callable[..., Any]:
        attributes = current_attributes(self.op_type, context["opset"], given)
        signature = inspect.signature(self.function)
        known = [name for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY]
        if unknown := [name for name in attributes if name not in known and name not in self.others]:
            raise Unsupported(f"the attribute {unknown[0]} is not supported")
        keywords = {**attributes, **{name: value for name, value in context.items() if name in known}}
        try:
            signature.bind(None, *[None] * inputs, **keywords)
        except TypeError as error:
            raise Unsupported(f"its inputs or attributes do not fit ({error})") from None
        if reason := self.refuses and self.refuses({**attributes, **context}):
            raise Unsupported(reason)
        lower = partial(keeping_doubles, self.op_type, attributes, partial(self.function, **keywords))
        return with_broadcasting(self.op_type, context["opset"], given, lower)


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converter(
    *op_types: str,
    domain: str = "",
    refuses: Refusal | None = None,
    others: Collection[str] = (),
    is_sized_by_data: bool = False,
) -> Callable[[Function], Function]:
    """Registers a converter. At load, `refuses` sees a node's attributes and those three, and may say no.

    `others` names the attributes that it takes through `**`. `is_sized_by_data` is that of a `Node`.
    """

    def register(function: Function) -> Function:
        CONVERTERS.update(
            {(domain, op_type): Converter(op_type, function, refuses, others, is_sized_by_data) for op_type in op_types}
        )
        return function

    return register
