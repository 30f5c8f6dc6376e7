"""Attention in bf16. The peer is `scaled_dot_product_attention`: flash for prefill, cuDNN for decoding."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import refimpl
from benchmarks.workload import Call, Contest, Machine, Workload, random_array, resident
from layouts.dtypes import Array
from opspec import Ops


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int
    causal: bool = False


def _sample_is_right(q: Array, k: Array, v: Array, causal: bool, result: Any) -> bool:
    """The first, a middle and the last query, of the first and the last sequence."""
    actual, queries = np.asarray(result), q.shape[2]
    for b, t in {(0, 0), (0, queries // 2), (len(q) - 1, queries - 1)}:
        keys = k.shape[2] - (queries - 1 - t) * causal
        operands = q[b : b + 1, :, t : t + 1], k[b : b + 1, :, :keys], v[b : b + 1, :, :keys]
        if refimpl.attention(*operands, accumulate="hopper").tobytes() != actual[b, :, t].tobytes():
            return False
    return True


def _peer(shape: Shape, backend: str, operands: list[Array], machine: Machine) -> Call:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(*tensors: Any) -> Any:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION if backend == "flash" else SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=shape.causal, enable_gqa=True)

    return machine.peers(attend, *map(machine.peer_tensor, operands), compiled=False)["eager"]


def _contest(shape: Shape, backend: str, machine: Machine) -> Contest:
    q = random_array((shape.batch, shape.heads, shape.queries, shape.depth), "bf16")
    k, v = (random_array((shape.batch, shape.key_heads, shape.keys, shape.depth), "bf16", seed) for seed in (1, 2))

    def ours(ops: Ops) -> Call:
        return partial(ops.attention, *(resident(ops, x) for x in (q, k, v)), causal=shape.causal, accumulate="hopper")

    return Contest(
        ours,
        {backend: _peer(shape, backend, [q, k, v], machine)} if machine.with_peers else {},
        moved_bytes=2 * (q.nbytes + k.nbytes),
        operations=4 * q.size * shape.keys // (2 if shape.causal else 1),
        is_right=partial(_sample_is_right, q, k, v, shape.causal),
        operand_bytes=q.nbytes + 2 * k.nbytes,
    )


def _workload(row: str, title: str, shape: Shape, backend: str, speedup: float, calls: int = 16) -> Workload:
    build = partial(_contest, shape, backend)
    return Workload(row, title, build, speedup, cpu_speedup=None, with_portable=False, calls=calls)


WORKLOADS = [
    _workload("A1", "attention, [32,12,512,64]", Shape(32, 12, 12, 512, 512, 64), "flash", 1.0),
    _workload("A2", "causal attention, [1,32,8192,128] on 8", Shape(1, 32, 8, 8192, 8192, 128, True), "flash", 1.3, 2),
    _workload("A3-long", "decoding, 32 heads on 8, 32,768 keys", Shape(1, 32, 8, 1, 32768, 128), "cuDNN", 0.95),
    _workload("A3-batch", "decoding, 32 heads on 8, 32 of 2,048 keys", Shape(32, 32, 8, 1, 2048, 128), "cuDNN", 0.95),
]
