"""Finds the dumps in a folder, pairs them with layers, and compares two folders."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from layouts import ArgumentError
from layouts.dumps import SUFFIXES, parse_dump_name
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison, Values, non_finite, read_dumped, same_shape

Port = tuple[str, str]  # a layer, and "src0", "dst0" or so
Source = TypeVar("Source")

# OpenVINO's GPU plugin puts the numbers of its program, its network and the iteration before a layer's type and name.
_ENGINE_PREFIX = re.compile(r"program\d+_network\d+_(\d+_)?")


class Finding(NamedTuple):
    """What became of one dump or array."""

    title: str
    text: str
    is_wrong: bool = False
    comparison: Comparison | None = None
    non_finite: str | None = None

    @property
    def is_judged(self) -> bool:
        return self.is_wrong or self.comparison is not None


def dumps_in(folder: Path, warn: Callable[[str], None]) -> dict[Port, Path]:
    """In the order in which they were written. Where a port has both, the binary dump is taken and not the text."""
    try:
        files = [
            path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith("._")
        ]
        files.sort(key=lambda path: (path.stat().st_mtime_ns, _natural(path.name)))
    except OSError as error:
        raise ArgumentError(f"{error.filename} cannot be read: {error.strerror}") from None
    found: dict[Port, Path] = {}
    for path in files:
        try:
            layer, port, _ = parse_dump_name(path)
        except ArgumentError as error:
            warn(f"skipped: {error}")
            continue
        key = _ENGINE_PREFIX.sub("", layer, count=1), port
        if key in found and found[key].suffix.lower() == path.suffix.lower():
            raise ArgumentError(f"{found[key]} and {path.name} are both {port} of {key[0]}; keep one run in a folder")
        if key not in found or path.suffix.lower() == ".bin":
            found[key] = path
    if not found:
        raise ArgumentError(
            f"{folder} holds no dump; they are named <layer>_dst0__<dtype>__<dims>__<format>.bin or .txt"
        )
    return found


def renamed(dumps: dict[Port, Path], layers: Collection[str]) -> dict[Port, Path]:
    """Gives each dump the name of the layer that it stands for: the same name, or else the longest that ends it.

    Engines put a layer's type before its name, and replace the characters that file names cannot hold.
    """
    plain: dict[str, list[str]] = {}
    for layer in layers:
        plain.setdefault(_plain(layer), []).append(layer)
    found = {}
    for (name, port), path in dumps.items():
        words = _plain(name).split("_")
        endings = (plain.get("_".join(words[start:])) for start in range(len(words)))
        matches = [name] if name in layers else next(filter(None, endings), [])
        is_clear = len(matches) == 1 and (matches[0], port) not in found and (matches[0], port) not in dumps
        found[matches[0] if is_clear else name, port] = path
    return found


def compare_folders(first: Path, second: Path, tolerance: Tolerance, warn: Callable[[str], None]) -> Iterator[Finding]:
    ours, theirs = dumps_in(first, warn), dumps_in(second, warn)
    theirs = renamed(theirs, {layer for layer, _ in ours})
    ours = renamed(ours, {layer for layer, _ in theirs})
    expected, actual = ({" ".join(port): path for port, path in dumps.items()} for dumps in (ours, theirs))
    return compare_by_name(first, second, expected, actual, read_dumped, tolerance)


def compare_by_name(
    first: Path,
    second: Path,
    ours: Mapping[str, Source],
    theirs: Mapping[str, Source],
    read: Callable[[Source], Values],
    tolerance: Tolerance,
) -> Iterator[Finding]:
    """What two folders or archives hold, in the order of the first. One pair is read at a time."""
    for name in ours:
        if name not in theirs:
            yield Finding(name, f"only in {first}")
            continue
        a, b = read(ours[name]), read(theirs[name])
        bad = next(
            (f"in {side}: {text}" for side, x in ((first, a), (second, b)) if (text := non_finite(x.array))), None
        )
        if same_shape(a.array.shape, b.array.shape):
            comparison = Comparison.of(a, b, tolerance)
            yield Finding(name, comparison.summary(), comparison.count > 0, comparison, bad)
        else:
            shapes = f"the shapes differ: {list(a.array.shape)} and {list(b.array.shape)}"
            yield Finding(name, shapes, True, None, bad)
    yield from (Finding(name, f"only in {second}") for name in theirs if name not in ours)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _natural(name: str) -> list[str]:
    """conv2 sorts before conv10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
