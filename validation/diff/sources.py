"""Lists the tensors that a dump folder, a folder of .npy files or an .npz file holds."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from layouts import ArgumentError
from layouts.dump_record import RECORD, RunRecord, read_record
from layouts.dumps import SUFFIXES, parse_dump_name
from layouts.files import read_arrays
from layouts.text_dumps import read_header
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison, same_shape
from validation.diff.findings import Finding, is_named
from validation.diff.names import without_run_prefix
from validation.diff.values import Values, comparable, read_dumped, read_values

_LIKE_A_DUMP = re.compile(r"_(src|dst|intermediates_)[0-9]")
_PACKED_DUMP = re.compile(rf"{_LIKE_A_DUMP.pattern}.*\.(bin|txt)\.(?!json$)")  # such as .bin.gz, or .txt.part
_ARCHIVES = (".npz", ".nii", ".nii.gz", ".npy.gz")


@dataclass(frozen=True, eq=False)
class Entry:
    """One stored tensor. It is read when it is needed, and `read` raises an ArgumentError if it cannot be."""

    file: str  # or an array's name in its archive
    layer: str
    port: str  # "src0", "dst0" or so; empty if `layer` is just the name of an array
    read: Callable[[], Values]
    is_ours: bool = False

    @property
    def title(self) -> str:
        return f"{without_run_prefix(self.layer)} {self.port}".rstrip(" ")

    @property
    def names(self) -> tuple[str, ...]:
        return self.file, without_run_prefix(self.layer), self.title


@dataclass
class Source:
    path: Path
    entries: list[Entry] = field(default_factory=list)
    is_ordered: bool = False  # whether the entries are in the order in which they were made
    unusable: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def refuse(self, file: str, reason: object, names: tuple[str, ...] = ()) -> None:
        self.unusable.append(Finding(file, f"not compared: {reason}", (file, *names)))


def read_source(path: Path, skips: Sequence[str], inputs: Collection[Path] = ()) -> Source:
    """`inputs` are files that the command has another use for."""
    if not path.is_dir():
        arrays = read_arrays(path).items()
        return Source(path, [Entry(key, key, "", partial(comparable, x, f"{path}: {key}")) for key, x in arrays], True)
    source, record = Source(path), read_record(path)
    try:
        files = _files_of_last_run(source, record)
        taken = {each.resolve() for each in inputs}
        for file in files:
            if file.suffix.lower() in SUFFIXES or file.resolve() not in taken:
                _add_file(source, file, record)
    except OSError as error:
        raise ArgumentError(f"{error.filename} cannot be read: {error.strerror}") from None
    if not source.entries and not source.unusable:
        raise ArgumentError(
            f"{path} holds no dump; they are named <layer>_dst0__<dtype>__<dims>__<format>.bin or .txt, or <tensor>.npy"
        )
    _keep_one_for_each_port(source, skips)
    source.is_ordered = all(entry.is_ours for entry in source.entries)
    return source


def _files_of_last_run(source: Source, record: RunRecord | None) -> list[Path]:
    present = {path.name: path for path in source.path.iterdir() if not path.is_dir()}
    listed, earlier = (record.layers, record.earlier) if record else ({}, frozenset())
    for name, layer in listed.items():
        if name not in present:
            source.refuse(name, f"{RECORD} lists it, but it is not in {source.path}", (layer,))
    others = [path for name, path in present.items() if name not in listed and _may_hold_tensors(path)]
    has_dumps = bool(record) or any(_LIKE_A_DUMP.search(name) for name in present)
    for folder in sorted(path for path in source.path.iterdir() if path.is_dir() and path.name not in earlier):
        inside = [path for path in folder.rglob("*") if not path.is_dir() and _may_hold_tensors(path)]
        if any(_LIKE_A_DUMP.search(path.name) or (has_dumps and path.suffix.lower() == ".npy") for path in inside):
            source.refuse(folder.name, f"{folder} holds tensors of its own; compare it by itself")
        else:  # a tensor's name may hold slashes
            others += [path for path in inside if path.suffix.lower() == ".npy"]
    if stale := sum(path.name in earlier for path in others):
        source.notes.append(f"left out: {stale} file{'s' * (stale > 1)} in {source.path} from before its last run")
    added = sorted((path for path in others if path.name not in earlier), key=lambda path: _natural(str(path)))
    return [*(present[name] for name in listed if name in present), *added]


def _may_hold_tensors(path: Path) -> bool:
    """Not the record of a dump's padding, nor the `._name` that an archive from macOS has beside each file."""
    name = path.name.lower()
    if not name.endswith((*SUFFIXES, ".npy", *_ARCHIVES)) and not _PACKED_DUMP.search(name):
        return False
    return not (name.startswith("._") and (path.with_name(path.name[2:]).exists() or "__MACOSX" in path.parts))


def _add_file(source: Source, path: Path, record: RunRecord | None) -> None:
    file = path.relative_to(source.path).as_posix()
    if path.suffix.lower() == ".npy":
        source.entries.append(Entry(file, file[:-4], "", lambda: read_values(path)[""]))
    elif path.name.lower().endswith(_ARCHIVES):
        source.refuse(file, f"only dumps and .npy files are read from a folder; compare {path} by itself")
    elif _LIKE_A_DUMP.search(path.name):
        try:
            layer, port, _ = parse_dump_name(path)
        except ArgumentError as error:
            return source.refuse(file, error)
        recorded = record.layers.get(file) if record else None
        name = layer if recorded is None else recorded
        source.entries.append(Entry(file, name, port, partial(read_dumped, path), recorded is not None))
    elif path.suffix.lower() == ".txt" and path.is_file() and read_header(path):
        source.entries.append(Entry(file, path.stem, "", partial(read_dumped, path)))
    else:
        source.notes.append(f"left out: {path} is no dump")


def _keep_one_for_each_port(source: Source, skips: Sequence[str]) -> None:
    """Without a record, nothing tells which of two dumps is the later. They are of use only if they agree."""
    rivals: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in source.entries:
        rivals[entry.layer if entry.is_ours else without_run_prefix(entry.layer), entry.port].append(entry)
    source.entries = []
    for entries in rivals.values():
        wanted = [entry for entry in entries if not is_named(entry.names, skips)] or entries[:1]
        first, *others = sorted(wanted, key=lambda entry: entry.file.lower().endswith(".txt"))
        if other := next((each for each in others if not _agree(first, each)), None):
            reason = f"{other.file} is also {first.title}, with other values; keep one run in {source.path}"
            source.refuse(first.file, reason, first.names)
        else:
            source.entries.append(first)


def _agree(first: Entry, second: Entry) -> bool:
    try:
        a, b = first.read(), second.read()
    except ArgumentError:
        return False
    return same_shape(a.array.shape, b.array.shape) and not Comparison.of(a, b, Tolerance()).count


def _natural(name: str) -> list[str]:
    """conv2 sorts before conv10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
