"""A whole mixture-of-experts block, made of other ops. Its bits follow from theirs."""

from typing import Any

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.arguments import integer
from layouts.dtypes import FLOATS
from layouts.tensor import BaseTensor
from opspec.backend import Backend, Padding, Post
from opspec.checks import one_of, require_dtype
from opspec.compressed import CompressedWeights
from opspec.op import INTERFACES, Interface
from opspec.ops.elementwise import elementwise
from opspec.ops.gather import gather
from opspec.ops.grouped_gemm import grouped_gemm
from opspec.ops.matmul import matmul
from opspec.ops.route_token import MOST_EXPERTS, route_token
from opspec.ops.softmax import softmax
from opspec.ops.sort_by_expert import sort_by_expert
from opspec.ops.topk import topk
from opspec.ops.weighted_sum import MOST_SLOTS, weighted_sum

INTERFACES["moe"] = Interface(
    ("x", "router", "gate_up", "down", "router_bias", "gate_up_bias", "down_bias", "residual")
)

_ACTIVATIONS = {
    "qwen3": "x0 * sigmoid(x0) * x1",
    "gpt_oss": "g = min(x0, 7.0); g * sigmoid(1.702 * g) * (min(max(x1, -7.0), 7.0) + 1.0)",
}


def moe(
    backend: Backend,
    x: Any,
    router: Any,
    gate_up: Any,
    down: Any,
    *,
    top_k: int,
    form: str = "qwen3",
    router_bias: Any = None,
    gate_up_bias: Any = None,
    down_bias: Any = None,
    residual: Any = None,
    accumulate: str = "fma",
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Sends each token of x [T, H] through its `top_k` experts, and adds up their weighted results.

    `router` is [E, H], `gate_up` [E, 2 W, H] and `down` [E, H, W]; each may be compressed. Routing is in f32, and both
    GEMMs and the activation round to the dtype of x. From s = 0, the slots give s = fma(weight, result, s), best first.
    `residual` [T, H] is added to the finished sum, in f32 and before `post`.

    "qwen3": softmax, then TopK; s is divided by the sum of the weights, taken in slot order. `gate_up` holds all of g,
    then all of u, and the activation is g * sigmoid(g) * u.

    "gpt_oss": TopK, then softmax. g and u alternate, and with g at most 7 and u clamped to [-7, 7] the activation is
    g * sigmoid(1.702 g) * (u + 1).
    """
    try:
        tensor = backend.tensor(x)
        one_of(form, _ACTIVATIONS, "form")
        biases = router_bias, gate_up_bias, down_bias
        experts = _check(backend, tensor.layout, (router, gate_up, down), biases, top_k)
        is_on_host = isinstance(tensor, Tensor)
        source = backend.resident(tensor) if is_on_host else x

        routing = "fma" if accumulate == "int8" and not isinstance(router, CompressedWeights) else accumulate
        logits = matmul(backend, source, router, router_bias, transpose_b=True, accumulate=routing, dtype="f32")
        if form == "qwen3" and tensor.shape[0] == 1 and experts <= MOST_EXPERTS:
            weights, offsets, rows, sorted_x = route_token(backend, logits, source, top_k)
        else:
            best, indices = topk(backend, softmax(backend, logits) if form == "qwen3" else logits, top_k)
            weights = best if form == "qwen3" else softmax(backend, best)
            offsets, tokens, rows = sort_by_expert(backend, indices, experts)
            sorted_x = gather(backend, source, tokens)
        both = grouped_gemm(backend, sorted_x, gate_up, offsets, gate_up_bias, accumulate=accumulate)
        gated = _gated(backend, backend.tensor(both), form)
        results = grouped_gemm(backend, gated, down, offsets, down_bias, accumulate=accumulate)
        options = {"format": format, "dtype": dtype, "padding": padding, "post": post, "out": out}
        y = weighted_sum(backend, results, rows, weights, normalize=form == "qwen3", residual=residual, **options)
    except (ArgumentError, ArgumentTypeError) as error:
        raise type(error)(f"moe: {error}") from None
    is_prepared = tensor.packed is not None  # and so has no say in the kind of the result
    if out is not None or not (is_on_host or is_prepared):
        return y
    y = backend.tensor(y)
    wants_tensor = (x is tensor and not is_prepared) or format is not None or padding is not None
    return Tensor(y.layout, y.raw()) if wants_tensor else np.asarray(y)


def _gated(backend: Backend, both: BaseTensor, form: str) -> BaseTensor:
    rows, width = both.shape[0], both.shape[1] // 2
    run = width if form == "qwen3" else 1  # how many values of g, and then of u, lie side by side
    pairs = backend.reshape(both, (rows if form == "qwen3" else rows * width, 2 * run))
    operands = backend.view(pairs, 1, 0, run), backend.view(pairs, 1, run, 2 * run)
    return backend.reshape(elementwise(backend, _ACTIVATIONS[form], *operands, dtype=both.dtype), (rows, width))


def _check(backend: Backend, x: Layout, weights: tuple[Any, ...], biases: tuple[Any, ...], top_k: int) -> int:
    """Returns E."""

    def shape_of(value: Any, name: str) -> list[int]:
        return list((value if hasattr(value, "shape") else backend.tensor(value, name)).shape)

    require_dtype(x, FLOATS, "x")
    names = "router", "gate_up", "down"
    shapes = list(map(shape_of, weights, names))
    experts, hidden, width = shapes[2] if len(shapes[2]) == 3 else (0, -1, 0)
    if x.shape[1:] != (hidden,) or shapes[:2] != [[experts, hidden], [experts, 2 * width, hidden]]:
        given = ", ".join(f"{name} {shape}" for name, shape in zip(names, shapes, strict=True))
        raise ArgumentError(f"x has shape {list(x.shape)}, {given}; give [T, H], [E, H], [E, 2 W, H] and [E, H, W]")
    for name, bias, shape in zip(names, biases, shapes, strict=True):
        if bias is not None and (actual := shape_of(bias, f"{name}_bias")) != shape[:-1]:
            raise ArgumentError(f"{name}_bias has shape {actual}; give {shape[:-1]}")
    if integer(top_k, "top_k", 1) > min(experts, MOST_SLOTS):
        raise ArgumentError(f"top_k must be at most E = {experts} and at most {MOST_SLOTS}, not {top_k}")
    return experts
