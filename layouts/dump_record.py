"""The record of the run that last wrote into a dump folder: its files in order, and those that were there before.

It is JSON, one object a line, and grows with each dump, so a run that is interrupted leaves a true record too.
"""

import json
from pathlib import Path
from typing import NamedTuple

from layouts.errors import ArgumentError

RECORD = "samebits-run.jsonl"
_VERSION = 1


class RunRecord(NamedTuple):
    layers: dict[str, str]  # by file name, in the order of the run
    earlier: frozenset[str]  # names of files that the run found in the folder, and did not write


class RunRecorder:
    """Starts a new record, in place of the last run's."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / RECORD
        self._path.unlink(missing_ok=True)  # a link left under that name could lead out of the folder
        self._append({"version": _VERSION, "earlier": sorted(path.name for path in folder.iterdir())})

    def add(self, dump: Path, layer: str) -> None:
        self._append({"file": dump.name, "layer": layer})

    def _append(self, entry: dict[str, object]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")


def read_record(folder: Path) -> RunRecord | None:
    """None for a folder that something else has written."""
    path = folder / RECORD
    if not path.exists():
        return None
    try:
        head, *dumps = (json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip())
        if head["version"] != _VERSION:
            raise ArgumentError(f"it is of version {head['version']!r}, and only {_VERSION} is known")
        layers = {str(dump["file"]): str(dump["layer"]) for dump in dumps}
        return RunRecord(layers, frozenset(map(str, head["earlier"])).difference(layers))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ArgumentError(f"{path} is no record of a run ({error}); dump again, or remove it") from None
