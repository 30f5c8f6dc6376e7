"""Reorders of a U-Net's first activation."""

from functools import partial
from typing import Any

import refimpl
from benchmarks.workload import Contest, Machine, Workload, random_array, resident


def activation_shape(machine: Machine) -> tuple[int, ...]:
    return (2, 32, 128, 128, 128) if machine.is_gpu else (2, 32, 64, 64, 128)


def blocked(block: int) -> str:
    return f"b_fs_zyx_fsv{block}" if block > 1 else "bfzyx"


def _reorder(dtype: str, source_block: int, target_block: int, machine: Machine) -> Contest:
    x = refimpl.reorder(random_array(activation_shape(machine), dtype), blocked(source_block))
    batch, features = x.shape[:2]

    def peer(flat: Any) -> Any:
        blocks = flat.view(batch, features // target_block, target_block // source_block, -1, source_block)
        return blocks.transpose(2, 3).contiguous()

    return Contest(
        lambda ops: partial(ops.reorder, resident(ops, x), blocked(target_block)),
        machine.peers(peer, machine.peer_tensor(x.raw())),
        moved_bytes=2 * x.layout.nbytes,
        operand_bytes=x.layout.nbytes,
    )


WORKLOADS = [
    Workload(
        "R1", "reorder f16, bfzyx to fsv16", partial(_reorder, "f16", 1, 16), over_floor=1.08, group="R", seconds=12
    ),
    Workload(
        "R2", "reorder i8, bfzyx to fsv32", partial(_reorder, "i8", 1, 32), over_floor=1.10, group="R", seconds=12
    ),
    Workload(
        "R3", "reorder i8, fsv16 to fsv32", partial(_reorder, "i8", 16, 32), over_floor=1.08, group="R", seconds=12
    ),
]
