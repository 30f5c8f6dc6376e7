"""Instance and layer normalization. The peers always work on plain tensors, which suit them best."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

import refimpl
from benchmarks.workload import Contest, Machine, Workload, random_array, resident
from benchmarks.workloads.reorder import activation_shape, blocked
from opspec import Affine, LeakyRelu, Quantize

_SPACE = (2, 3, 4)


def _instance_norm(block: int, pad: int, machine: Machine) -> Contest:
    values = random_array(activation_shape(machine), "f16")
    x = refimpl.reorder(values, blocked(block), padding=[0, 0, pad, pad, pad])
    return Contest(
        lambda ops: partial(ops.mvn, resident(ops, x), _SPACE),
        machine.peers(lambda x: functional.instance_norm(x), machine.peer_tensor(values)),
        moved_bytes=3 * values.nbytes,
        operand_bytes=values.nbytes,
    )


def _fused(dtype: str, machine: Machine) -> Contest:
    values = random_array(activation_shape(machine), dtype)
    gamma, beta = (random_array(values.shape[1:2], "f16", seed) for seed in (1, 2))
    x, post = refimpl.reorder(values, blocked(16)), [Affine(gamma, beta), LeakyRelu(0.01), Quantize(0.05)]

    def peer(x: Any, gamma: Any, beta: Any) -> Any:
        normalised = functional.leaky_relu(functional.instance_norm(x.half(), weight=gamma, bias=beta), 0.01)
        return torch.clamp(torch.round(normalised / 0.05), -128, 127).to(torch.int8)

    return Contest(
        lambda ops: partial(ops.mvn, resident(ops, x), _SPACE, post=post, format=blocked(32)),
        machine.peers(peer, *map(machine.peer_tensor, (values, gamma, beta))),
        moved_bytes=2 * values.nbytes + values.size,
        operand_bytes=values.nbytes,
    )


def _rows(machine: Machine) -> Contest:
    x = random_array((32768 if machine.is_gpu else 8192, 4096), "f16")
    return Contest(
        lambda ops: partial(ops.mvn, resident(ops, x), 1),
        machine.peers(lambda x: functional.layer_norm(x, x.shape[1:]), machine.peer_tensor(x)),
        moved_bytes=2 * x.nbytes,
        operand_bytes=x.nbytes,
    )


WORKLOADS = [
    Workload("M1", "MVN f16, plain", partial(_instance_norm, 1, 0), speedup=1.4, seconds=15),
    Workload("M1-fsv16", "MVN f16, fsv16", partial(_instance_norm, 16, 0), speedup=1.4, seconds=15),
    Workload("M1-padded", "MVN f16, plain, padded by 1", partial(_instance_norm, 1, 1), speedup=1.2, seconds=15),
    Workload("M1-fsv16-padded", "MVN f16, fsv16, padded by 1", partial(_instance_norm, 16, 1), speedup=1.2, seconds=15),
    Workload(
        "M2",
        "MVN, affine, leaky ReLU, quantize; f16 to i8",
        partial(_fused, "f16"),
        speedup=1.6,
        group="M2",
        seconds=25,
    ),
    Workload("M3", "the same from i8", partial(_fused, "i8"), speedup=2, group="M2", seconds=25),
    Workload("M4", "MVN f16, rows of 4096", _rows, speedup=1, seconds=20),
]
