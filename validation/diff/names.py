"""Finds the layer or tensor that another engine's name stands for.

OpenVINO's GPU plugin calls a layer `<type>:<name>`, and its dump `program1_network1_0_<type>_<name>`, with each slash,
backslash, space and colon as `_`. The name is the ONNX node's, or for the last node its output's. Where OpenVINO makes
several layers of one node, only the last has that name: the others are like `<name>/WithoutBiases`, `MVN_36`
and, in a quantized model, `<name>_original`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from layouts.dumps import name_in_files

_RUN_PREFIX = re.compile(r"program\d+_network\d+_(\d+_)?")  # the last number is the iteration
_TYPED = re.compile(r"([a-z][a-z0-9]*)[_:](.+)", re.S)
_ENDING = re.compile(r"(.+?)(?:[_/](WithoutBiases)|[_/]sink_port_\d+|_original|\.out(\d{1,9}))", re.S)
_MADE_UP = re.compile(r"(?:[a-z][a-z0-9]*[_:])?([A-Z][A-Za-z0-9]*)_(\d{1,18})")
_COPYING = ("constant", "convert", "permute", "reorder", "reshape", "result", "squeeze", "transpose", "unsqueeze")


class Match(NamedTuple):
    name: str
    type: str = ""  # the engine's, in lower case, if its name says
    is_exact: bool = False
    lacks_bias: bool = False  # or may: the engine fuses the bias into such a layer when it can
    output: int | None = None  # of a node that the engine has made into one layer for each output


def without_run_prefix(layer: str) -> str:
    prefix = _RUN_PREFIX.match(layer)
    return layer[prefix.end() :] if prefix else layer


def made_up(layer: str) -> tuple[str, int] | None:
    """The type and the number of a name like `MVN_36`. The numbers rise in the order of the model's nodes."""
    match = _MADE_UP.fullmatch(without_run_prefix(layer))
    return (match[1].lower(), int(match[2])) if match else None


def is_copy(layer: str) -> bool:
    """Whether the name is of a layer that only moves or converts values."""
    name = without_run_prefix(layer)
    return re.split("[_:]", name)[0].lower() in _COPYING or "_cldnn_" in name


class Names:
    """A name that could stand for two of these stands for neither."""

    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        self._exact = {name_in_files(name): name for name in names} | {name: name for name in names}
        self._spellings = {spell: _unique(names, spell) for spell in (_as_in_a_file, _as_words)}

    def exactly(self, layer: str) -> Match | None:
        return Match(self._exact[layer], is_exact=True) if layer in self._exact else None

    def as_an_engine_writes(self, layer: str) -> Match | None:
        for spell, names in self._spellings.items():
            for reading in _readings(layer):
                if (name := names.get(spell(reading.name))) is not None:
                    return reading._replace(name=name)
        return None

    def by_ending(self, layer: str) -> Match | None:
        """The longest name that ends it, whatever comes before."""
        words, names = _as_words(layer).split("_"), self._spellings[_as_words]
        endings = (names.get("_".join(words[start:])) for start in range(len(words)))
        return next((Match(name) for name in endings if name is not None), None)


def _readings(layer: str) -> Iterator[Match]:
    name = without_run_prefix(layer)
    readings = [Match(name)]
    if (typed := _TYPED.fullmatch(name)) and typed[1] != "reorder":  # which is named after a neighbour
        readings.insert(int(name == layer), Match(typed[2], typed[1]))
    yield from readings
    for reading in readings:
        if ending := _ENDING.fullmatch(reading.name):
            output = int(ending[3]) if ending[3] else None
            yield reading._replace(name=ending[1], lacks_bias=bool(ending[2]), output=output)


def _unique(names: list[str], spell: Callable[[str], str]) -> dict[str, str]:
    spelled = defaultdict(set)
    for name in names:
        spelled[spell(name)].add(name)
    return {key: each.pop() for key, each in spelled.items() if key and len(each) == 1}


def _as_in_a_file(name: str) -> str:
    return re.sub(r"[\\/ :+]", "_", name)


def _as_words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")
