"""A model's memory: buffers that tensors and scratch take turns in, and that all of its shapes share."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from samebits.runtime.tables import size_text, table_text
from samebits.runtime.targets import Target


class Need(NamedTuple):
    key: Hashable
    name: str  # the same for every shape
    nbytes: int
    first: int  # the steps between which it lives, both included
    last: int


@dataclass(eq=False)
class Slot:
    number: int
    nbytes: int = 0
    buffer: Any = None


class Pool:
    def __init__(self, target: Target, reuses: bool = True) -> None:
        self._target, self._reuses = target, reuses
        self.lock = threading.RLock()  # held by whoever plans or runs in these buffers
        self._slots: list[Slot] = []
        self._homes: dict[str, list[Slot]] = {}  # the slots that a name has had
        self._tenants: dict[Slot, list[Need]] = {}
        self.allocations = 0  # so far; a change means that some buffer is a new one

    @property
    def nbytes(self) -> int:
        return sum(slot.nbytes for slot in self._slots if slot.buffer is not None)

    def assign(self, needs: Sequence[Need]) -> dict[Hashable, Slot]:
        """Gives each need a slot that nothing else holds while it lives. It allocates nothing yet."""
        tenants: dict[Slot, list[Need]] = {slot: [] for slot in self._slots}
        sizes = {slot: slot.nbytes for slot in self._slots}

        def is_free(slot: Slot, need: Need) -> bool:
            return all(self._reuses and (need.last < t.first or t.last < need.first) for t in tenants[slot])

        # Needs go back to the slots that they had, so that a smaller shape fits wherever a larger one did.
        homeless: list[Need] = []
        for need in sorted(needs, key=lambda need: -need.nbytes):
            homes = [s for s in self._homes.get(need.name, ()) if s.nbytes >= need.nbytes and is_free(s, need)]
            (tenants[homes[0]] if homes else homeless).append(need)
        for need in homeless:
            free = [slot for slot in tenants if is_free(slot, need)]
            fitting = [slot for slot in free if sizes[slot] >= need.nbytes]
            if not free:
                free = [Slot(len(self._slots))]
                self._slots += free
                tenants[free[0]], sizes[free[0]] = [], 0
            slot = min(fitting, key=sizes.__getitem__) if fitting else max(free, key=sizes.__getitem__)
            sizes[slot] = max(sizes[slot], need.nbytes)
            tenants[slot].append(need)
            self._homes[need.name] = list(dict.fromkeys([*self._homes.get(need.name, ()), slot]))
        self._tenants = tenants
        return {need.key: slot for slot, held in tenants.items() for need in held}

    def provide(self, needs: Sequence[Need], slots: dict[Hashable, Slot]) -> None:
        """Grows the slots to hold their needs. An outgrown buffer is released before the new one is allocated."""
        for need in sorted(needs, key=lambda need: -need.nbytes):
            slot = slots[need.key]
            if slot.buffer is None or slot.nbytes < need.nbytes:
                self.allocations += 1
                slot.buffer, slot.nbytes = None, 0
                slot.buffer, slot.nbytes = self._target.reserve(need.nbytes), need.nbytes

    def release(self) -> None:
        """Gives all memory back. The next run allocates what it needs."""
        with self.lock:
            self.allocations += 1
            for slot in self._slots:
                slot.buffer, slot.nbytes = None, 0

    def fill(self, byte: int) -> None:
        """Overwrites every buffer. No result depends on what they hold, and this is how to check that."""
        with self.lock:
            for slot in self._slots:
                if slot.buffer is not None:
                    self._target.fill(slot.buffer, byte)

    def __str__(self) -> str:
        """Each buffer, and what takes turns in it for the shape that was planned last."""
        rows: list[tuple[object, ...]] = []
        for slot in self._slots:
            owner = slot.number, "not yet" if slot.buffer is None else size_text(slot.nbytes)
            held = sorted(self._tenants.get(slot, ()), key=lambda need: need.first)
            cells = [(size_text(need.nbytes), f"{need.first}-{need.last}", need.name) for need in held] or [("",) * 3]
            rows += [(*(("", "") if order else owner), *each) for order, each in enumerate(cells)]
        table = table_text(("buffer", "allocated", "needed", "lifetime", "for"), rows)
        return f"{table}\n{size_text(self.nbytes)} allocated in {len(self._slots)} buffers"
