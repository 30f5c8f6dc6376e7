"""Poisoned buffers with guard bytes on both sides, in host and device memory."""

from typing import Any

import numpy as np

from gpu.drivers.interface import whole_granules
from gpu.runtime.device import Device
from layouts import Layout
from layouts.dtypes import NUMPY, Array
from layouts.placement import write_logical

GUARD = 4096  # bytes; also a multiple of any device's alignment for sub-buffers
NAN_POISON = 0xFF  # NaN in every float dtype
OTHER_POISON = 0x5B
OUTPUT_POISON = 0xA7


class Guarded:
    """Bytes between two guards. Everything starts out as poison."""

    def __init__(self, label: str, nbytes: int, poison: int) -> None:
        self.label, self.nbytes, self.poison = label, nbytes, poison
        self._span = whole_granules(nbytes)
        self.whole: Array = np.full(GUARD + self._span + GUARD, poison, np.uint8)
        self._on_device: Any = None

    @classmethod
    def holding(cls, label: str, layout: Layout, values: Array, poison: int) -> "Guarded":
        """Logical values, with poison in the padding and the tail lanes."""
        guarded = cls(label, layout.nbytes, poison)
        write_logical(layout, guarded.elements(layout), values)
        return guarded

    def elements(self, layout: Layout) -> Array:
        return self.whole[GUARD : GUARD + self.nbytes].view(NUMPY[layout.dtype])

    def upload(self, device: Device) -> Any:
        """The part between the guards, as a device buffer."""
        self._on_device = device.driver.allocate_unpooled(self.whole.nbytes)
        device.driver.write(self._on_device, self.whole)
        self._inner = device.driver.part(self._on_device, GUARD, self._span)
        return self._inner

    def download(self, device: Device) -> Array:
        """The guards and what lies between them, as they now are on the device."""
        return device.download(self._on_device, self.whole.nbytes)

    def breach(self) -> str | None:
        for side, start, guard in (
            ("before the start", -GUARD, self.whole[:GUARD]),
            ("past the end", 0, self.whole[GUARD + self.nbytes :]),
        ):
            touched = np.flatnonzero(guard != self.poison)
            if touched.size:
                distance = -(start + touched[-1]) if start else touched[0] + 1
                return f"wrote out of bounds: {touched.size} bytes changed, from {distance} {side} of {self.label}"
        return None
