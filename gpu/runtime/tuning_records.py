"""What tuning found, on disk: one small file for each device, driver and problem.

A record only names a variant and a tile. The launches are always made anew, so no file can change a result.
"""

import hashlib
import json
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpu.drivers.interface import Driver
from layouts.cache_folder import cache_folder
from opspec.op import Problem

_LONGEST_RECORD = 4096  # bytes
_PACKAGE = Path(__file__).parents[1]


class Winner(NamedTuple):
    variant: str
    tile: str  # empty for the variant's own choice


class TuningRecords:
    def __init__(self, driver: Driver) -> None:
        it = driver.description
        self._device = driver.name, it.name, it.platform, it.version, it.compute_units, it.pose
        self._found: dict[str, Winner] = {}  # by this process, which may not be able to write

    def get(self, problem: Problem[Any], is_portable: bool) -> Winner | None:
        key = self._key(problem, is_portable)
        if key in self._found:
            return self._found[key]
        try:
            with (_folder() / f"{key}.json").open("rb") as file:
                record = json.loads(file.read(_LONGEST_RECORD))
        except (OSError, ValueError, RecursionError):
            return None
        match record:
            case {"key": str(own_key), "variant": str(variant), "tile": str(tile)} if own_key == key:
                return Winner(variant, tile)
        return None

    def put(self, problem: Problem[Any], is_portable: bool, winner: Winner) -> None:
        """Other processes see the whole record or none. Of two that write at once, either may stand."""
        key, folder = self._key(problem, is_portable), _folder()
        self._found[key] = winner
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                (draft := Path(drafts, "record")).write_text(json.dumps({"key": key, **winner._asdict()}))
                draft.replace(folder / f"{key}.json")

    def _key(self, problem: Problem[Any], is_portable: bool) -> str:
        family = problem.op.implementation.partition(".")[0]
        return hashlib.sha256(repr((self._device, is_portable, _sources(family), str(problem))).encode()).hexdigest()


def _folder() -> Path:
    return cache_folder() / "tuning"


@cache
def _sources(family: str) -> str:
    """A hash of a family's kernels and launchers, since another version of them may have another winner."""
    paths = sorted(path for folder in ("include", f"ops/{family}") for path in (_PACKAGE / folder).glob("*.*"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths if path.is_file())).hexdigest()
