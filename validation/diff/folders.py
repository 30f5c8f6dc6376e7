"""Compares what two folders or archives hold, by name."""

from collections.abc import Iterator

from layouts import ArgumentError
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison, same_shape
from validation.diff.findings import Finding
from validation.diff.names import Match, Names, is_copy, without_run_prefix
from validation.diff.sources import Entry, Source
from validation.diff.values import non_finite


def compare_sources(first: Source, second: Source, tolerance: Tolerance) -> Iterator[Finding]:
    """In the order of the first side that records one. One pair is read at a time."""
    leader, other = (second, first) if second.is_ordered and not first.is_ordered else (first, second)
    partners = _partners(leader.entries, other.entries)
    for entry in leader.entries:
        if (partner := partners.get(entry)) is None:
            yield Finding(entry.title, f"not compared: only in {leader.path}", entry.names)
        else:
            pair = (entry, partner) if leader is first else (partner, entry)
            yield _compared(entry.title, dict(zip(pair, (first, second), strict=True)), tolerance)
    paired = set(partners.values())
    for entry in other.entries:
        if entry not in paired:
            yield Finding(entry.title, f"not compared: only in {other.path}", entry.names)


def _partners(ours: list[Entry], theirs: list[Entry]) -> dict[Entry, Entry]:
    """Equal names first, and looser readings for what is left. Either side may be the one with an engine's names."""
    partners: dict[Entry, Entry] = {}
    for find in (Names.exactly, Names.as_an_engine_writes, _by_ending):
        for named, seekers in ((ours, theirs), (theirs, ours)):
            taken = {*partners, *partners.values()}
            names = Names(map(_name, named))
            free = {(_name(entry), entry.port or "dst0"): entry for entry in named if entry not in taken}
            for entry in seekers:
                match = None if entry in taken else find(names, _name(entry) if find is Names.exactly else entry.layer)
                if match is None or (entry.is_ours and not match.is_exact):
                    continue
                port = entry.port or "dst0"
                port = f"dst{match.output}" if match.output is not None and port == "dst0" else port
                if (found := free.pop((match.name, port), None)) is not None:
                    partners.update({found: entry} if named is ours else {entry: found})
    return partners


def _name(entry: Entry) -> str:
    return entry.layer if entry.is_ours else without_run_prefix(entry.layer)


def _by_ending(names: Names, layer: str) -> Match | None:
    return None if is_copy(layer) else names.by_ending(layer)


def _compared(title: str, pair: dict[Entry, Source], tolerance: Tolerance) -> Finding:
    names = tuple(name for entry in pair for name in entry.names)
    try:
        a, b = (entry.read() for entry in pair)
    except ArgumentError as error:
        return Finding(title, f"not compared: {error}", names)
    sides = zip(pair.values(), (a, b), strict=True)
    bad = next((f"in {side.path}: {text}" for side, x in sides if (text := non_finite(x.array))), None)
    if same_shape(a.array.shape, b.array.shape):
        return Finding.of(title, Comparison.of(a, b, tolerance), names, bad)
    return Finding(title, f"the shapes differ: {list(a.array.shape)} and {list(b.array.shape)}", names, True, None, bad)
