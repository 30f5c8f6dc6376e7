"""What a device has shown that it can and cannot do, remembered on disk for each device and driver."""

import hashlib
import json
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from gpu.drivers.interface import Driver
from gpu.errors import DeviceError
from gpu.runtime.launch import Declined, Traits
from gpu.runtime.probes import RECORDED, Probe, fault_of, probes_for
from gpu.runtime.programs import Programs
from gpu.runtime.source import source_of
from layouts.cache_folder import cache_folder

_LONGEST_REASON = 300
_LONGEST_RECORD = 1 << 18  # bytes


class Trust:
    def __init__(self, driver: Driver, programs: Programs) -> None:
        self._driver, self._programs, about = driver, programs, driver.description
        self._promised = Traits(**{field: getattr(about, field) for field in Traits._fields})
        self._probes = probes_for(self._promised)
        device = driver.name, about.name, about.platform, about.version, about.pose
        key = repr((device, RECORDED, [source_of(probe.launch.program) for probe in self._probes]))
        self._path = cache_folder() / "devices" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        self.verdicts: dict[str, str] = {}  # each probe's fault, which is empty if it passed
        self._warned_of: set[str] = set()

    def probed_traits(self, is_afresh: bool = False) -> Traits:
        """The device's traits, less all that fails its probe. A probe runs unless its verdict is remembered."""
        known = {} if is_afresh else self._remembered("probes")
        traits, settled = self._promised, dict(known)
        for probe in self._probes:
            fault = self.verdicts[probe.name] = known[probe.name] if probe.name in known else self._run(probe, settled)
            if fault:
                traits = probe.without(traits)
                self._warn(probe.name, f"does not use {probe.name}", fault)
        if settled != known:
            self._remember("probes", settled)
        return traits

    def note_failure(self, variant: str, reason: object) -> None:
        """That a variant could not be built or launched, and the next took its place. Later processes try it again."""
        if variant not in self._warned_of:
            self._remember("failures", self.failures() | {variant: _shortened(reason)})
            self._warn(variant, f"passes over {variant}", _shortened(reason))

    def failures(self) -> dict[str, str]:
        """Those of earlier processes too."""
        return self._remembered("failures")

    def _run(self, probe: Probe, settled: dict[str, str]) -> str:
        """A probe that never ran is not settled, since memory or a setting may be to blame."""
        try:
            settled[probe.name] = _shortened(fault_of(probe, self._driver, self._programs))
        except (DeviceError, Declined) as error:
            return _shortened(error)
        finally:
            self._programs.forget(probe.launch.program)
        return settled[probe.name]

    def _warn(self, subject: str, loss: str, reason: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            message = f"{self._driver.description.name} {loss}, which costs speed but changes no result: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _remembered(self, kind: str) -> dict[str, str]:
        """A file that is missing or damaged holds nothing."""
        try:
            with self._path.with_suffix(f".{kind}.json").open("rb") as file:
                record = json.loads(file.read(_LONGEST_RECORD))
        except (OSError, ValueError, RecursionError):
            return {}
        if not isinstance(record, dict) or not all(isinstance(reason, str) for reason in record.values()):
            return {}
        return {name: _shortened(reason) for name, reason in record.items() if name.isprintable()}

    def _remember(self, kind: str, record: dict[str, str]) -> None:
        """Other processes see the whole record or none."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as drafts:
                (draft := Path(drafts, kind)).write_text(json.dumps(record, indent=1), encoding="utf-8")
                draft.replace(self._path.with_suffix(f".{kind}.json"))


def _shortened(reason: object) -> str:
    """A compiler's log, as one printable line."""
    line = " ".join("".join(each if each.isprintable() else " " for each in str(reason)).split())
    return line if len(line) <= _LONGEST_REASON else f"{line[: _LONGEST_REASON - 4]} ..."
