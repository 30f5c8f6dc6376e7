"""Puts nodes in an order in which they can run. Some exporters append nodes whose results earlier ones read."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from layouts import ArgumentError


class Connected(Protocol):
    """A node of any file format, with the names of the tensors that it reads and writes."""

    @property
    def input(self) -> Iterable[str]: ...

    @property
    def output(self) -> Iterable[str]: ...


AnyNode = TypeVar("AnyNode", bound=Connected)


def sorted_nodes(
    nodes: Sequence[AnyNode], given: Iterable[str], label: str, name_of: Callable[[AnyNode], str]
) -> list[AnyNode]:
    """Each node after those that it reads, and otherwise where it was. `given` names the inputs and initializers."""
    writers = _writers(nodes, set(given), label, name_of)
    ordered: dict[int, AnyNode] = {}
    for first in range(len(nodes)):
        # A depth-first search. `path` is its stack, with the inputs that each node on it has yet to look at.
        path = {} if first in ordered else {first: iter(nodes[first].input)}
        while path:
            number, inputs = path.popitem()
            needed = next((writers[name] for name in inputs if name in writers and writers[name] not in ordered), None)
            if needed is None:
                ordered[number] = nodes[number]
            elif needed == number or needed in path:
                raise ArgumentError(f"{label} has a cycle: node {name_of(nodes[needed])!r} depends on its own result")
            else:
                path[number], path[needed] = inputs, iter(nodes[needed].input)
    return list(ordered.values())


def _writers(
    nodes: Sequence[AnyNode], given: set[str], label: str, name_of: Callable[[AnyNode], str]
) -> dict[str, int]:
    writers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in given or name in writers:
                other = "as an input or initializer" if name in given else f"by node {name_of(nodes[writers[name]])!r}"
                raise ArgumentError(
                    f"{label} defines the tensor {name!r} twice, {other} and by node {name_of(node)!r}; "
                    "give each result a name of its own"
                )
            writers[name] = number
    return writers
