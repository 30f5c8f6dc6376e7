"""Which steps must wait for which, so that a device can run the others side by side.

Steps go by their numbers, and a set of them is the bits of an integer.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise

from layouts import Layout
from samebits.ir.steps import Step, Value
from samebits.runtime.pool import Need, Slot

MOST_STEPS = 2048  # the work here grows with their square
_LARGEST_HELD_BYTES = 16 << 20  # a step on more than that fills a GPU by itself
_MOST_HELD_BYTES = 256 << 20


class Branches:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._users: dict[Hashable, list[int]] = defaultdict(list)
        self._sources: list[set[int]] = []  # the steps whose data each must wait for
        reads: dict[Value, list[tuple[int, Layout]]] = defaultdict(list)
        writes: dict[Value, list[tuple[int, Layout]]] = defaultdict(list)
        for number, step in enumerate(steps):
            rivals = [(value, writes) for value in (*step.inputs, *step.outputs)]
            rivals += [(value, reads) for value in step.outputs]
            self._sources.append(
                {n for value, uses in rivals for n, layout in uses[value.root] if layout.overlaps(value.layout)}
            )
            for values, uses in (step.inputs, reads), (step.outputs, writes):
                for value in values:
                    uses[value.root].append((number, value.layout))
                    self._users[value.root].append(number)

    def prolonged(self, needs: Sequence[Need]) -> list[Need]:
        """Small needs keep their buffers until all later steps follow their users anyway, so reuse delays nothing."""
        count = len(self._sources)
        followers = [0] * count
        for number in reversed(range(count)):
            for source in self._sources[number]:
                followers[source] |= followers[number] | 1 << number
        longer, room = {}, _MOST_HELD_BYTES
        for need in sorted(needs, key=lambda need: need.nbytes):
            unordered = 0
            for user in self._users_of(need):
                unordered |= ~followers[user]
            last = (unordered & (1 << count) - 1).bit_length() - 1
            if last > need.last and need.nbytes <= min(room, _LARGEST_HELD_BYTES):
                longer[need.key], room = need._replace(last=last), room - need.nbytes
        return [longer.get(need.key, need) for need in needs]

    def predecessors(self, needs: Sequence[Need], slots: Mapping[Hashable, Slot]) -> list[list[int]]:
        """For each step the fewest that it must wait for: for their data, or for a buffer that they had before it."""
        sources, tenants = [set(each) for each in self._sources], defaultdict[Slot, list[Need]](list)
        for need in sorted(needs, key=lambda need: need.first):
            tenants[slots[need.key]].append(need)
        for earlier, later in (pair for held in tenants.values() for pair in pairwise(held)):
            for user in self._users_of(later):
                sources[user].update(self._users_of(earlier))
        ancestors: list[int] = []
        result: list[list[int]] = []
        for own in sources:
            reached, direct = 0, []
            for source in sorted(own, reverse=True):
                if not reached >> source & 1:
                    reached |= ancestors[source] | 1 << source
                    direct.append(source)
            ancestors.append(reached)
            result.append(direct)
        return result

    def _users_of(self, need: Need) -> list[int]:
        return self._users.get(need.key) or [need.first]  # scratch has just its step
