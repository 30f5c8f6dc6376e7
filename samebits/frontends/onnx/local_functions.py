"""Inlines a model's local functions. ONNX's inliner alone would ignore the defaults of their attributes."""

import copy

import onnx
from onnx.inliner import inline_local_functions

from layouts import ArgumentError


def inlined(model: onnx.ModelProto, label: str) -> onnx.ModelProto:
    """Each function is first copied for each set of attributes that its calls give."""
    originals = {(each.domain, each.name, each.overload): each for each in model.functions}
    model = copy.deepcopy(model)
    del model.functions[:]
    names: dict[tuple[object, ...], str] = {}
    waiting = list(model.graph.node)
    while waiting:
        call = waiting.pop()
        function = originals.get(key := (call.domain, call.op_type, call.overload))
        if function is None:
            continue
        given = {attribute.name for attribute in call.attribute}
        call.attribute.extend(default for default in function.attribute_proto if default.name not in given)
        present = frozenset(attribute.name for attribute in call.attribute)
        if (key, present) not in names:
            names[key, present] = f"{function.name}_{len(names)}"
            model.functions.append(_for_attributes(function, present, names[key, present]))
            waiting += model.functions[-1].node
        call.op_type = names[key, present]
    try:
        return inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ArgumentError(f"{label}: its local functions are damaged ({error}); export it again") from None


def _for_attributes(function: onnx.FunctionProto, present: frozenset[str], name: str) -> onnx.FunctionProto:
    """A copy that passes on no other attribute, so that an inner function's default can take its place."""
    function = copy.deepcopy(function)
    function.name = name
    for node in function.node:
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name and attribute.ref_attr_name not in present:
                del node.attribute[position]
    return function
