"""Fills the driver's cache on disk with a model's kernels, which its own process builds one at a time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import mock

from gpu import GpuBackend
from gpu.runtime.launch import Declined
from gpu.runtime.specialize import specialized


def build_share(load: Callable[[], Any], ops: GpuBackend, share: int, shares: int) -> None:
    """`load` loads a model of a fixed shape. The shares go from the last layer to the first, to meet that process."""
    with mock.patch("samebits.runtime.model.Executable") as executable:
        load()
    steps = [step for step in reversed(executable.call_args.args[0].steps) if step.launches]
    launches = [(step, launch) for step in steps for launch in ops.choose(step.problem()).launches]
    for kind in [each for _, each in launches], [specialized(each) for step, each in launches if step.is_compute_bound]:
        for launch in list({each.program: each for each in kind}.values())[share::shares]:
            with suppress(Declined):
                ops.device.programs.kernel(launch)
