"""Stock exports of ResNet-50 and YOLO26n in f16. The peer is the module that they were exported from."""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

import samebits
from benchmarks.prebuild import build_share
from benchmarks.stock_models import OUTPUT, RESNET50, YOLO26N, StockModel
from benchmarks.workload import Call, Contest, Machine, SharedPeer, Workload, resident
from gpu import GpuBackend
from layouts.dtypes import NUMPY, Array
from opspec import Ops

_LEAST_DISTINCT = 300  # of a sample's thousand or more outputs


def _load(path: Path, ops: Ops | str) -> samebits.Model:
    return samebits.load(path, ops, precision="f16", accumulate="hopper")


_loaded = lru_cache(maxsize=2)(_load)


def _last_on_reference(stock: StockModel, dtype: str, folder: Path) -> Array:
    path = folder / f"{stock.name}-{dtype}.npy"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            np.save(path, _load(stock.exported(folder, 1), "cpu").run(stock.images(1).astype(NUMPY[dtype]))[OUTPUT])
    result = np.load(path)
    if not np.isfinite(result).all() or len(np.unique(result)) < _LEAST_DISTINCT:
        raise ValueError(f"the random weights of {stock.name} give degenerate results")
    return result


def _contest(stock: StockModel, batch: int, machine: Machine, dtype: str = "f16") -> Contest:
    path, x, notes = stock.exported(machine.folder, batch), stock.images(batch).astype(NUMPY[dtype]), dict[str, Any]()

    @lru_cache
    def model_on(ops: Ops) -> samebits.Model:
        model = _loaded(path, ops)
        for _ in range(2):  # after these it specializes in the background, while the reference runs
            model.run(x)
        _last_on_reference(stock, dtype, machine.folder)
        model.specialize(x)
        report = model.plan(x)
        notes.update(launches=report.launches, specialized=sum(row.is_specialized for row in report.rows))
        return model

    def is_right(result: Any) -> bool:
        return np.asarray(result[OUTPUT])[-1].tobytes() == _last_on_reference(stock, dtype, machine.folder).tobytes()

    def ours(ops: Ops) -> Call:
        return partial(model_on(ops).run, resident(ops, x))

    return Contest(ours, {}, is_right=is_right, notes=notes, operand_bytes=x.nbytes)


def _from_host(stock: StockModel, batch: int, machine: Machine) -> Contest:
    contest, x = _contest(stock, batch, machine, "f32"), stock.images(batch)
    path, results = stock.exported(machine.folder, batch), _last_on_reference(stock, "f32", machine.folder)
    nbytes = x.nbytes + batch * results.nbytes
    return replace(contest, from_host=lambda ops: partial(_loaded(path, ops).run, x), host_bytes=nbytes)


def _peers(stock: StockModel, batch: int, machine: Machine) -> dict[str, Call]:
    x = machine.peer_tensor(stock.images(batch)).half().contiguous(memory_format=torch.channels_last)
    module = stock.module(machine.folder).to(x.device).half().to(memory_format=torch.channels_last)
    return machine.peers(module, x)


def _prebuild(stock: StockModel, batch: int, machine: Machine, ops: GpuBackend, share: int, shares: int) -> None:
    build_share(partial(_load, stock.exported(machine.folder, batch), ops), ops, share, shares)


def _row(name: str, stock: StockModel, batch: int, speedup: float, seconds: int, prebuilders: int) -> Workload:
    return Workload(
        name,
        f"{stock.package} {stock.name} at [{batch},3,{stock.side},{stock.side}], f16 hopper",
        partial(_contest, stock, batch),
        speedup=speedup,
        cpu_speedup=None,
        with_portable=False,
        peer=SharedPeer(f"peer of {name}", partial(_peers, stock, batch), seconds),
        needs=stock.package,
        seconds=seconds,
        prebuild=partial(_prebuild, stock, batch),
        prebuilders=prebuilders,
    )


WORKLOADS = [
    _row("E1", RESNET50, 1, 1.1, seconds=90, prebuilders=0),
    _row("E2", RESNET50, 32, 1.0, seconds=90, prebuilders=0),
    _row("E3", YOLO26N, 1, 1.1, seconds=200, prebuilders=2),
    _row("E4", YOLO26N, 8, 1.1, seconds=200, prebuilders=2),
    Workload(
        "E8-yolo",
        "E4 from an f32 NumPy array to NumPy",
        partial(_from_host, YOLO26N, 8),
        over_floor=1,
        cpu_speedup=None,
        with_portable=False,
        needs=YOLO26N.package,
        group="E4",
    ),
]
