"""An opened device: a driver that has passed the self-test, with its programs."""

from typing import Any

from gpu.drivers.interface import Driver
from gpu.runtime.programs import Programs
from gpu.runtime.selftest import self_test
from gpu.runtime.trust import Trust
from gpu.runtime.tuning_records import TuningRecords
from gpu.runtime.watches import Watches
from layouts.dtypes import Array

_IDLE_BYTES = 1 << 28  # what the pool may always hold in free buffers


class Device:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.name = driver, driver.description.name
        self.programs = Programs(driver)
        self.watches = Watches(driver)
        self.tuning_records = TuningRecords(driver)
        with driver.uncaptured():
            self_test(driver, self.programs)
            self.trust = Trust(driver, self.programs)
            self.traits = self.trust.probed_traits()

    @property
    def title(self) -> str:
        """Its name for reports, which must not pass a pose off as the device."""
        pose = self.driver.description.pose
        return f"{self.name} posing as {pose}" if pose else self.name

    def __repr__(self) -> str:
        description = self.driver.description
        return (
            f"<Device {self.title}, {description.platform}, driver {description.version}, through {self.driver.name}>"
        )

    def download(self, buffer: Any, nbytes: int) -> Array:
        """Waits for the work before it, and returns the buffer's first bytes, or raises what that work found."""
        data = self.driver.download(buffer, nbytes)
        self.watches.settle(wait=True)
        return data

    def synchronize(self) -> None:
        self.driver.finish()
        self.watches.settle(wait=True)

    def trim(self) -> None:
        """Releases the pool's free buffers once they outweigh twice those in use. Changing shapes leave them behind."""
        pool = self.driver.pool
        active = pool.active_bytes
        if pool.managed_bytes - active > max(_IDLE_BYTES, 2 * active):
            pool.free_held()
