"""Cuts a graph at the nodes whose shapes depend on data, so that each section's shapes follow from its inputs'."""

from typing import NamedTuple

from samebits.ir.graph import Graph, Node, Output

_READ_ONLY_SHAPES = ("shape", "Shape", "ShapeOf", "Size")  # kinds of node


class Section(NamedTuple):
    """The graph's outputs are named after their sources. It declares no inputs: `reads` names them."""

    graph: Graph
    reads: tuple[str, ...]
    level: int  # 0 for what comes before any cut; odd for the nodes that are sized by data

    @property
    def is_on_host(self) -> bool:
        return self.level % 2 == 1


def sections_of(graph: Graph) -> list[Section]:
    """In the order in which they run. Each node runs as early as it can.

    What follows from constants and shapes alone is repeated in each section that needs it, and so stays a constant.
    """
    levels, varying = _levels(graph)
    writers = {name: number for number, node in enumerate(graph.nodes) for name in node.outputs if name}
    wanted: list[dict[str, Output]] = [{} for _ in range(max(levels.values(), default=0) + 2)]
    for output in graph.outputs.values():
        wanted[levels.get(output.source, 0)][output.source] = output
    sections = []
    for level, outputs in reversed(list(enumerate(wanted))):
        section, numbers, reads = Graph(), set[int](), list[str]()
        waiting, seen = list(outputs), {"", *outputs}
        while waiting:
            name = waiting.pop()
            if name in graph.constants:
                section.constants[name] = graph.constants[name]
            if name not in writers:
                reads += [name] * (name in graph.inputs or name in graph.optional_inputs)
            elif name in varying and levels[name] < level:
                reads.append(name)
                handed_on = wanted[levels[name]].get(name, Output(name))
                wanted[levels[name]][name] = handed_on._replace(is_handed_on=True)
            else:
                numbers.add(writers[name])
                waiting += (new := [each for each in graph.nodes[writers[name]].inputs if each not in seen])
                seen.update(new)
        section.nodes, section.outputs = [graph.nodes[number] for number in sorted(numbers)], outputs
        sections += [Section(section, tuple(dict.fromkeys(reads)), level)] * bool(outputs)
    return sections[::-1]


def has_cuts(graph: Graph) -> bool:
    return any(node.is_sized_by_data for node in graph.nodes) and any(each.level for each in sections_of(graph))


def _levels(graph: Graph) -> tuple[dict[str, int], set[str]]:
    """The level of each node's outputs, and the tensors that depend on what the inputs hold."""
    levels, varying = dict[str, int](), set(graph.inputs)
    for node in graph.nodes:
        varies = _varies(node, varying)
        level = max((levels.get(name, 0) for name in node.inputs), default=0)
        level += level % 2 != (varies and node.is_sized_by_data)
        levels.update({name: level for name in node.outputs if name})
        varying.update(filter(None, node.outputs) if varies else ())
    return levels, varying


def _varies(node: Node, varying: set[str]) -> bool:
    return node.kind not in _READ_ONLY_SHAPES and not varying.isdisjoint(node.inputs)
