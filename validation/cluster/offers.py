"""The devices that a worker has. These tasks run in a process that a driver may crash."""

from collections.abc import Iterator
from typing import NamedTuple

import gpu
from gpu.runtime.devices import full_name, names_matching
from gpu.runtime.launch import Traits
from validation.reporting.outcome import Environment
from validation.runner.batch import Announce
from validation.runner.campaign import Settings


class Offer(NamedTuple):
    environment: Environment
    traits: Traits | None
    device: str | None  # what opens it


def listed(choice: str | None, _: Announce) -> Iterator[str]:
    yield from names_matching(choice)


def opened(name: str | None, settings: Settings, _: Announce) -> Iterator[Offer]:
    """With no name, the host: Python functions need no device."""
    device = None if name is None else gpu.on(name).device
    environment = Environment.of(device, settings.seed, settings.shard)
    yield Offer(environment, device.traits, full_name(device)) if device else Offer(environment, None, None)
