"""Committed hashes of seeded outputs. They catch a change that is made to both backends at once.

Each line of hashes.txt is a hash of a case's logical outputs, and the case's replay string.
"""

import argparse
import dataclasses
import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gpu
import refimpl
from layouts import ArgumentError, Tensor
from opspec import Ops
from validation.cases.case import Case, from_replay_string, to_replay_string
from validation.cases.dice import Dice
from validation.checks.variants import families_of
from validation.ops import op_names

_FILE = Path(__file__).with_name("hashes.txt")
_DRAWS = 80  # from each family, in search of modes that no kept case has
_SIZES = range(24, 20_000)  # elements in and out: enough to tell orders of summation apart, and quick


def committed() -> list[tuple[str, Case]]:
    lines = (line.split() for line in _FILE.read_text(encoding="ascii").splitlines())
    return [(digest, from_replay_string(replay)) for digest, replay in lines]


def output_hash(case: Case, ops: Ops) -> str:
    given = zip(case.inputs(), case.problem.inputs, strict=True)
    inputs = [ops.resident(Tensor.from_array(values, x.format, x.padding)) for values, x in given]
    outputs = [ops.allocate(layout) for layout in case.problem.outputs]
    ops.plan(case.problem).run(inputs, outputs)
    return hashlib.sha256(b"".join(np.asarray(output).tobytes() for output in outputs)).hexdigest()[:24]


def changed(ops: Ops, names: Sequence[str]) -> list[Case]:
    """The committed cases of these ops whose outputs are no longer the same."""
    return [case for digest, case in committed() if case.problem.op.name in names and output_hash(case, ops) != digest]


def uncovered() -> Iterator[Case]:
    """Cases with an op, a mode, a dtype or a post-op that no committed case has."""
    covered = {mode for _, case in committed() for mode in _modes(case)}
    for op in op_names():
        for index, family in enumerate(families_of(op, 0)):
            for case in (family(Dice("hashes", op, index, number)) for number in range(_DRAWS)):
                problem = case.problem
                is_telling = all(data.kind in ("normal", "given") for data in case.data[:1])
                size = sum(layout.count for layout in (*problem.inputs[:1], problem.output))
                if is_telling and problem.output.count and size in _SIZES and not _modes(case) <= covered:
                    covered |= _modes(case)
                    yield case


def _modes(case: Case) -> set[tuple[Any, ...]]:
    problem, op = case.problem, case.problem.op
    dtypes = tuple(layout.dtype for layout in problem.inputs[:1])
    words = {name: value for name, value in dataclasses.asdict(op).items() if isinstance(value, (str, bool))}
    main_mode = words.get("mode") or words.get("accumulate")
    return {
        (op.name, main_mode, *dtypes),
        *([(op.name, "residual", *dtypes)] if getattr(op, "residual_at", None) is not None else []),
        *([(op.name, "residual codes")] if getattr(op, "residual_scale", 1) != 1 else []),
        *((op.name, name, value) for name, value in words.items()),
        *((step.name,) for step in problem.post),
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.hashes", description=__doc__)
    parser.add_argument("--device", help="check this device (gpu, cpu, opencl:gpu, cuda:0...), not the reference")
    parser.add_argument("--add", action="store_true", help="add cases for new ops and modes; no line ever changes")
    options = parser.parse_args()
    try:
        if options.add:
            lines = [f"{output_hash(case, refimpl.backend)} {to_replay_string(case)}\n" for case in uncovered()]
            with _FILE.open("a", encoding="ascii") as file:
                file.writelines(lines)
        ops = gpu.on(options.device) if options.device else refimpl.backend
        wrong = changed(ops, op_names())
    except (ArgumentError, gpu.DeviceError) as error:
        parser.error(str(error))
    for case in wrong:
        print(f"CHANGED {case.problem}\n  samebits-validate --replay {to_replay_string(case)}", file=sys.stderr)
    place = ops.device if isinstance(ops, gpu.GpuBackend) else "the reference"
    print(f"{len(committed()) - len(wrong)} of {len(committed())} hashes hold on {place}")
    return int(bool(wrong))


if __name__ == "__main__":
    raise SystemExit(main())
