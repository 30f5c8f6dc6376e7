"""Plans a problem with the first variant that works: one that cannot be built or launched gives way to the next."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gpu.errors import BuildError, LaunchError
from gpu.runtime.choice import Choice, choose, variants_of
from gpu.runtime.device import Device
from gpu.runtime.launch import Declined, Traits
from gpu.runtime.plan import GpuPlan
from layouts.ieee import ieee_arithmetic
from opspec.op import Problem


def first_working_plan(
    device: Device, problem: Problem[Any], traits: Traits, forced: str | None, unfit: Mapping[str, str]
) -> GpuPlan:
    """The failure of a forced variant, or of the last, is raised. `unfit` is as for `choose`."""
    with ieee_arithmetic():
        choice = choose(problem, traits, forced, unfit)
    is_final = forced is not None or choice.variant == variants_of(problem.op.name)[-1].name
    try:
        if is_final:
            return GpuPlan(device, problem, choice)
        return replaceable_plan(device, problem, traits, choice, unfit)
    except Declined as reason:  # what a kernel takes of a device is known only once it is built
        return first_working_plan(device, problem, traits, forced, {**unfit, choice.variant: str(reason)})
    except BuildError as error:
        if is_final:
            raise
        return _next_plan(device, problem, traits, choice.variant, unfit, error)


def replaceable_plan(
    device: Device, problem: Problem[Any], traits: Traits, choice: Choice, unfit: Mapping[str, str]
) -> GpuPlan:
    plan = GpuPlan(device, problem, choice)
    plan.successor = partial(_next_plan, device, problem, traits, choice.variant, unfit)
    return plan


def _next_plan(
    device: Device,
    problem: Problem[Any],
    traits: Traits,
    failed: str,
    unfit: Mapping[str, str],
    error: BuildError | LaunchError,
) -> GpuPlan:
    plan = first_working_plan(device, problem, traits, None, {**unfit, failed: str(error)})
    device.trust.note_failure(f"{problem.op.name}/{failed}", error)
    return plan
