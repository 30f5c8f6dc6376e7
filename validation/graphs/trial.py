"""Runs one drawn graph with passes on and off, and judges it against the same calls made one by one."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import refimpl
import samebits
from layouts import Tensor
from layouts.dtypes import Array
from opspec import Ops, Relu
from samebits.passes import SWITCHES
from validation.cases.values import Data, generate
from validation.checks.compare import difference
from validation.checks.guards import NAN_POISON, OTHER_POISON
from validation.graphs.draw import Recipe
from validation.graphs.lookups import lookup_faults

Reshape = Callable[[Any, Sequence[int]], Any]


def fault_of(recipe: Recipe, ops: Ops) -> str | None:
    """None, or the first thing that goes wrong on that backend."""
    try:
        return next(_faults(recipe, ops), None)
    except Exception:
        return traceback.format_exc()


def _faults(recipe: Recipe, ops: Ops) -> Iterator[str]:
    graph = samebits.Graph()
    source = graph.input("x", ("batch", recipe.input.features, *[None] * (recipe.rank - 2)), recipe.input.dtype)
    for name, symbol in recipe.follow(source, partial(_in_graph, graph)).items():
        graph.output(name, symbol)
    inputs = [
        generate(Data("hostile" if run == 1 else "normal", run), shape, recipe.input.dtype)
        for run, shape in enumerate(recipe.shapes)
    ]
    expected = [recipe.follow(Tensor.from_array(x), _one_by_one) for x in inputs]
    settings: dict[str, dict[str, Any]] = {"all passes": {}, "no passes": {"optimize": False}}
    if ops is refimpl.backend:  # on a device, each other plan would cost builds
        left_out = SWITCHES[len(recipe.calls) % len(SWITCHES)]
        settings[f"all passes but {left_out}"] = {"disable": left_out}
    for label, options in settings.items():
        model, results = samebits.load(graph, ops, **options), []
        for run, x in enumerate(inputs):
            if run == len(inputs) - 1:
                model.specialize(x, tuning_seconds=0)
            given = ops.resident(ops.tensor(x))
            model.run(given)  # so that the pool has this shape's buffers to poison
            model.pool.fill(OTHER_POISON if run % 2 else NAN_POISON)
            results.append(model.run(given))
        for shape, wanted, got in zip(recipe.shapes, expected, results, strict=True):  # no run may spoil an earlier one
            for name, reference in wanted.items():
                if fault := _mismatch(reference, got[name]):
                    yield f"with {label}, for the shape {list(shape)}, in {name}: {fault}\n{model.plan(shape)}"
    if recipe.lookup:
        yield from lookup_faults(recipe.lookup, ops)


def _mismatch(reference: Tensor, result: Any) -> str | None:
    """An output's padding and tail lanes hold zeros."""
    got = Tensor.from_array(result) if isinstance(result, np.ndarray) else result
    if (got.shape, got.dtype) != (reference.shape, reference.dtype):
        return f"expected {reference.layout}, got {got.layout}"
    return difference(got.layout, Tensor.from_array(np.asarray(reference), got.format, got.padding).raw(), got.raw())


def _flat_relu(ops: Any, reshape: Reshape, x: Any) -> Any:
    return reshape(ops.reorder(reshape(x, [-1]), post=Relu()), x.shape)


def _project(ops: Any, reshape: Reshape, x: Any, weights: Array, accumulate: str) -> Any:
    product = ops.matmul(weights, reshape(x, [*x.shape[:2], -1]), accumulate=accumulate)
    return reshape(product, [*product.shape[:2], *x.shape[2:]])


def _heads(ops: Any, reshape: Reshape, x: Any, weights: Array) -> Any:
    images = [ops.conv(x, weights, strides=stride) for stride in (1, 2)]
    return ops.reorder(ops.concat([reshape(image, [*image.shape[:2], -1]) for image in images], 2), post=Relu())


_COMPOSITES: dict[str, Callable[..., Any]] = {"flat_relu": _flat_relu, "project": _project, "heads": _heads}


def _in_graph(graph: samebits.Graph, op: str, *arguments: Any, **keywords: Any) -> Any:
    if op in _COMPOSITES:
        return graph.node(lambda ops, x: _COMPOSITES[op](ops, ops.reshape, x, *arguments[1:]), arguments[0])
    return getattr(graph, op)(*arguments, **keywords)


def _one_by_one(op: str, *arguments: Any, **keywords: Any) -> Any:
    if op in _COMPOSITES:
        return _COMPOSITES[op](
            refimpl.backend, lambda x, shape: Tensor.from_array(np.reshape(np.asarray(x), shape)), *arguments
        )
    if op == "view":
        return arguments[0].view(*arguments[1:])
    return getattr(refimpl.backend, op)(*arguments, **keywords)
