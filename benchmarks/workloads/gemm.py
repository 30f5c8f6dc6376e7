"""Grouped GEMM at the sizes of two models' first expert layer. The peer is `torch._grouped_mm` on bf16 weights."""

import itertools
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

import refimpl
from benchmarks.workload import Call, Contest, Machine, Workload, random_array, resident
from layouts.dtypes import NUMPY, Array
from opspec import CompressedWeights, Ops


class Model(NamedTuple):
    name: str
    experts: int
    top_k: int
    hidden: int
    width: int
    code_type: str  # of its usual 4-bit form: u4 is asymmetric, and i4 symmetric
    group_size: int


QWEN3 = Model("qwen3", 128, 8, 2048, 768, "u4", 128)
GPT_OSS = Model("gpt_oss", 32, 4, 2880, 2880, "i4", 32)
_ROUTINGS = 16  # for one token: enough other experts pass through the cache before one comes again
CALLS = {1: 6 * _ROUTINGS, 32: 32, 4096: 6}  # in a graph, by tokens


@lru_cache(maxsize=2)
def random_weights(model: Model, kind: str, columns: int, depth: int) -> Any:
    """`kind` is "4-bit", "i8" or "bf16"."""
    shape = model.experts, columns
    if kind == "bf16":
        return random_array((*shape, depth), "bf16", 1)
    if kind == "i8":
        return CompressedWeights(
            random_array((*shape, depth), "i8", 1), random_array((*shape, 1), "f32", 2), None, "i8"
        )
    groups = (*shape, depth // model.group_size)
    scales = (random_array(groups, "f32", 2) * 0.005).astype(NUMPY["bf16"])
    zero_points = random_array(groups, "u8", 3) % 4 + 6 if model.code_type == "u4" else None
    return CompressedWeights(random_array((*shape, depth // 2), "u8", 1), scales, zero_points, model.code_type)


def routings(model: Model, tokens: int) -> list[Array]:
    """Offsets for tokens that each pick their experts at random. A single token goes round all of them."""
    random = np.random.default_rng(0)
    if tokens == 1:
        picks = list(np.resize(random.permutation(model.experts), (_ROUTINGS, model.top_k)))
    else:
        picks = [random.random((tokens, model.experts)).argsort(1)[:, : model.top_k].reshape(-1)]
    return [np.bincount(each, minlength=model.experts).cumsum().astype(np.int32) for each in picks]


def sample_is_right(a: Array, weights: Any, offsets: Array, options: dict[str, Any], result: Any) -> bool:
    """The first, the last and a middle row of three experts."""
    actual, starts = np.asarray(result), np.append(0, offsets[:-1])
    used = np.flatnonzero(offsets > starts)
    for expert in used[[0, len(used) // 2, -1]]:
        rows = np.linspace(starts[expert], offsets[expert] - 1, 3).astype(int)
        part = partial(np.take, indices=expert, axis=0)
        own = weights.with_parts(part) if isinstance(weights, CompressedWeights) else part(weights)
        if refimpl.matmul(a[rows], own, transpose_b=True, **options).tobytes() != actual[rows].tobytes():
            return False
    return True


def grouped_contest(
    model: Model, tokens: int, kind: str, accumulate: str, machine: Machine, size: tuple[int, int] | None = None
) -> Contest:
    """`size` is that of an expert's weights; by default, of its first layer."""
    rows, (columns, depth) = tokens * model.top_k, size or (2 * model.width, model.hidden)
    a, weights = (
        random_array((rows, depth), "i8" if kind == "i8" else "bf16"),
        random_weights(model, kind, columns, depth),
    )
    offsets, options = routings(model, tokens), {"accumulate": accumulate, "dtype": "bf16"}

    @cache
    def operands(ops: Ops) -> tuple[Any, Any]:
        return resident(ops, a), ops.prepare(weights)

    def ours(ops: Ops) -> Call:
        (x, prepared), ends = operands(ops), itertools.cycle([resident(ops, o) for o in offsets])
        return lambda: ops.grouped_gemm(x, prepared, next(ends), accumulate=accumulate, dtype="bf16")

    parts = weights.parts if isinstance(weights, CompressedWeights) else [weights]
    used = int(np.count_nonzero(np.diff(offsets[0], prepend=0)))
    return Contest(
        ours,
        {"eager": _grouped_peer((rows, depth), (model.experts, columns, depth), offsets)} if machine.is_gpu else {},
        moved_bytes=sum(part[0].nbytes for part in parts) * used + a.nbytes + 2 * rows * columns,
        operations=2 * rows * columns * depth,
        is_right=partial(sample_is_right, a, weights, offsets[0], options),
        rotating=ours,
    )


def _grouped_peer(a_shape: Sequence[int], weights_shape: Sequence[int], offsets: Sequence[Array]) -> Call:
    a, weights = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in (a_shape, weights_shape))
    ends, transposed = itertools.cycle([torch.from_numpy(each).cuda() for each in offsets]), weights.transpose(1, 2)
    return lambda: torch._grouped_mm(a, transposed, offs=next(ends))


def _plain(dtype: str, accumulate: str, machine: Machine) -> Contest:
    size = 4096 if machine.is_gpu else 1024
    a, b = (random_array((size, size), dtype, seed) for seed in (0, 1))
    left, right = machine.peer_tensor(a), machine.peer_tensor(b).T

    def ours(ops: Ops, accumulate: str = accumulate) -> Call:
        return partial(ops.matmul, resident(ops, a), ops.prepare(b), transpose_b=True, accumulate=accumulate)

    def is_right(result: Any) -> bool:
        expected = refimpl.matmul(a[::1001], b, transpose_b=True, accumulate=accumulate)
        return bool(np.asarray(result)[::1001].tobytes() == expected.tobytes())

    peers = machine.peers(torch._int_mm if dtype == "i8" else torch.mm, left, right, compiled=False)
    if accumulate == "hopper" and not machine.is_gpu:
        peers = {"our fma": ours(refimpl.backend, "fma")}
    return Contest(ours, peers, operations=2 * size**3, is_right=is_right, operand_bytes=a.nbytes + b.nbytes)


def _unprepared(machine: Machine) -> Contest:
    experts, rows, depth, columns = 8, 512, 768, 1024
    a, weights = random_array((rows, depth), "f32"), random_array((experts, columns, depth), "f32", 1)
    offsets = np.bincount(np.random.default_rng(0).integers(0, experts, rows)).cumsum().astype(np.int32)
    operands = map(machine.peer_tensor, (a, weights.swapaxes(1, 2), offsets))
    return Contest(
        lambda ops: partial(ops.grouped_gemm, a, weights, offsets),
        machine.peers(torch._grouped_mm, *operands),
        operations=2 * rows * depth * columns,
    )


def _model_workloads(model: Model, one_token_speedup: float) -> list[Workload]:
    def workload(row: str, suffix: str, tokens: int, kind: str, accumulate: str, **target: Any) -> Workload:
        title = f"grouped GEMM, {model.name}, {tokens} token{'s' * (tokens > 1)}, {kind} weights, "
        build = partial(grouped_contest, model, tokens, kind, accumulate)
        title += "i8 activations" if kind == "i8" else accumulate
        name = f"{row}-{model.name}{suffix}"
        return Workload(name, title, build, cpu_speedup=None, calls=CALLS[tokens], group=model.name, **target)

    return [
        workload("G1", "", 1, "4-bit", "hopper", speedup=one_token_speedup),
        workload("G2", "", 32, "4-bit", "hopper", speedup=3),
        workload("G2", "-fma", 32, "4-bit", "fma", speedup=1),
        workload("G3", "", 4096, "4-bit", "hopper", speedup=0.8),
        workload("G3", "-fma", 4096, "4-bit", "fma", tera_ops=25),
        workload("G3", "-bf16", 4096, "bf16", "hopper", speedup=0.8),
        workload("G3", "-i8", 4096, "i8", "fma", speedup=1.1),
    ]


WORKLOADS = [
    *_model_workloads(QWEN3, 1.5),
    *_model_workloads(GPT_OSS, 2.5),
    Workload("G4-f32", "matmul, f32", partial(_plain, "f32", "fma"), cpu_speedup=0.6),
    Workload("G4-i8", "matmul, i8", partial(_plain, "i8", "fma"), cpu_speedup=0.6),
    Workload("G4-f16", "matmul, f16, hopper", partial(_plain, "f16", "hopper"), cpu_speedup=0.1),
    Workload(
        "K5", "grouped GEMM 512 x 768 x 1024, 8 experts, f32, not prepared", _unprepared, cpu_speedup=0.8, on_gpu=False
    ),
]
