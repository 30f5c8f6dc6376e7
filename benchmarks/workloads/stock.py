"""Stock exports of image and text models. The peer is the module that they were exported from."""

from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import samebits
from benchmarks.prebuild import build_share
from benchmarks.stock_forms import DEFAULT, F16, NNCF, QDQ, Form
from benchmarks.stock_models import BERT_BASE, OUTPUT, RESNET50, VIT_B16, YOLO26N, StockModel, with_fused_attention
from benchmarks.workload import Call, Contest, Machine, SharedPeer, Workload, resident
from gpu import GpuBackend
from layouts.dtypes import Array
from opspec import Ops

_LEAST_DISTINCT = 100  # of a sample's thousand or more outputs


class _Run(NamedTuple):
    stock: StockModel
    batch: int
    form: Form

    def load(self, folder: Path, ops: Ops | str) -> samebits.Model:
        return self.form.load(self.stock, folder, self.batch, ops)

    def samples(self) -> Array:
        return self.stock.samples(self.batch, self.form.floats)


_kept = lru_cache(maxsize=2)(_Run.load)


def _loaded(run: _Run, folder: Path, ops: Ops) -> samebits.Model:
    """One model serves images of either dtype."""
    return _kept(run._replace(form=run.form._replace(floats="f32")), folder, ops)


@lru_cache(maxsize=2)
def _last_on_reference(run: _Run, folder: Path) -> Array:
    """A quantized file has scales of its own, so the export for one sample cannot stand in for it."""
    run = run if run.form.quantize else run._replace(batch=1)
    result = run.load(folder, "cpu").run(run.samples())[OUTPUT][-1]
    if not np.isfinite(result).all() or len(np.unique(result)) < _LEAST_DISTINCT:
        raise ValueError(f"the random weights of {run.stock.name} give degenerate results")
    return result


def _contest(run: _Run, machine: Machine) -> Contest:
    x, notes = run.samples(), dict[str, Any]()

    @lru_cache
    def model_on(ops: Ops) -> samebits.Model:
        model = _loaded(run, machine.folder, ops)
        for _ in range(2):  # after these it specializes in the background, while the reference runs
            model.run(x)
        _last_on_reference(run, machine.folder)
        model.specialize(x)
        report = model.plan(x)
        notes.update(launches=report.launches, specialized=sum(row.is_specialized for row in report.rows))
        return model

    def is_right(result: Any) -> bool:
        return np.asarray(result[OUTPUT])[-1].tobytes() == _last_on_reference(run, machine.folder).tobytes()

    def ours(ops: Ops) -> Call:
        return partial(model_on(ops).run, resident(ops, x))

    return Contest(ours, {}, is_right=is_right, notes=notes, operand_bytes=x.nbytes)


def _from_host(run: _Run, machine: Machine) -> Contest:
    x, results = run.samples(), _last_on_reference(run, machine.folder)
    return replace(
        _contest(run, machine),
        from_host=lambda ops: partial(_loaded(run, machine.folder, ops).run, x),
        host_bytes=x.nbytes + run.batch * results.nbytes,
    )


def _peers(run: _Run, machine: Machine) -> dict[str, Call]:
    """In f16, unless we run with default settings."""
    is_f32 = run.form == DEFAULT
    x = machine.peer_tensor(run.stock.samples(run.batch, "f32" if is_f32 else "f16"))
    module = with_fused_attention(run.stock.module(machine.folder))
    module = module.to(x.device, torch.float32 if is_f32 else torch.float16)
    # Without tensor cores, cuDNN may be faster on PyTorch's usual format.
    plain = {"eager, plain": machine.peers(deepcopy(module), x, compiled=False)["eager"]} if is_f32 else {}
    if x.ndim == 4:
        x, module = x.contiguous(memory_format=torch.channels_last), module.to(memory_format=torch.channels_last)
    return plain | machine.peers(module, x, compiled=not is_f32)


def _prebuild(run: _Run, machine: Machine, ops: GpuBackend, share: int, shares: int) -> None:
    build_share(partial(run.load, machine.folder, ops), ops, share, shares)


def _row(name: str, run: _Run, speedup: float, seconds: int = 90, prebuilders: int = 0) -> Workload:
    peer = name.removesuffix("-i8")
    return Workload(
        name,
        f"{run.stock.package} {run.stock.title(run.batch)}, {run.form.title}",
        partial(_contest, run),
        speedup=speedup,
        cpu_speedup=None,
        with_portable=False,
        peer=SharedPeer(f"peer of {peer}", partial(_peers, run), seconds),
        needs="nncf" if run.form == NNCF else run.stock.package,
        group=name,
        seconds=seconds,
        prebuild=partial(_prebuild, run),
        prebuilders=prebuilders,
    )


WORKLOADS = [
    _row("E1", _Run(RESNET50, 1, F16), 1.1),
    _row("E2", _Run(RESNET50, 32, F16), 1.0),
    _row("E2-i8", _Run(RESNET50, 32, QDQ), 1.4),
    _row("E3", _Run(YOLO26N, 1, F16), 1.1, seconds=200, prebuilders=2),
    _row("E4", _Run(YOLO26N, 8, F16), 1.1, seconds=200, prebuilders=2),
    _row("E4-i8", _Run(YOLO26N, 8, NNCF), 1.3, seconds=200),
    _row("E6-vit", _Run(VIT_B16, 32, F16), 0.95),
    _row("E6-bert", _Run(BERT_BASE, 32, F16), 0.95),
    _row("E7-resnet", _Run(RESNET50, 32, DEFAULT), 1.5),
    Workload(
        "E8-yolo",
        "E4 from an f32 NumPy array to NumPy",
        partial(_from_host, _Run(YOLO26N, 8, F16._replace(floats="f32"))),
        over_floor=1,
        cpu_speedup=None,
        with_portable=False,
        needs=YOLO26N.package,
        group="E4",
    ),
]
