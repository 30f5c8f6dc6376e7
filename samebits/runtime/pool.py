"""A model's memory: buffers that tensors and scratch take turns in, and that all of its shapes share."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from layouts.forks import ForkSafeOwner
from samebits.runtime.tables import size_text, table_text
from samebits.runtime.targets import Target

_SLOTS_TRIED = 64  # on each side of a need's size, so that a very wide graph is planned in linear time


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


class _Schedule:
    """The tenants of each slot for one shape, by time, and the sizes that the slots need for them."""

    def __init__(self, slots: Sequence[Slot], reuses: bool) -> None:
        self.tenants: dict[Slot, list[Need]] = {slot: [] for slot in slots}
        self._sizes, self._reuses = {slot: slot.nbytes for slot in slots}, reuses
        self._by_size = sorted(slots, key=self._rank)

    def is_free(self, slot: Slot, need: Need) -> bool:
        held = self.tenants[slot]
        later = bisect_left(held, need.first, key=attrgetter("last"))
        return not held or (self._reuses and (later == len(held) or need.last < held[later].first))

    def nearest_free(self, need: Need, homes: Sequence[Slot]) -> Slot | None:
        """The smallest that fits, else the one that must grow least."""
        fitting = bisect_left(self._by_size, need.nbytes, key=self._sizes.__getitem__)
        larger = self._by_size[fitting : fitting + _SLOTS_TRIED]
        smaller = self._by_size[max(fitting - _SLOTS_TRIED, 0) : fitting]
        return next((slot for slot in (*larger, *smaller[::-1], *homes) if self.is_free(slot, need)), None)

    def place(self, need: Need, slot: Slot) -> None:
        if slot in self._sizes:
            del self._by_size[bisect_left(self._by_size, self._rank(slot), key=self._rank)]
        self._sizes[slot] = max(self._sizes.get(slot, 0), need.nbytes)
        insort(self.tenants.setdefault(slot, []), need, key=attrgetter("last"))
        if self._reuses:
            insort(self._by_size, slot, key=self._rank)

    def _rank(self, slot: Slot) -> tuple[int, int]:
        return self._sizes[slot], -slot.number  # new slots first: those before them were found taken


class Pool(ForkSafeOwner):
    """Whoever plans or runs in these buffers holds its `lock`."""

    def __init__(self, target: Target, reuses: bool = True) -> None:
        super().__init__()
        self._target, self._reuses = target, reuses
        self._slots: list[Slot] = []
        self._homes: dict[str, list[Slot]] = {}  # the slots that a name has had
        self._tenants: dict[Slot, list[Need]] = {}
        self.allocations = 0  # so far; a change means that some buffer is a new one

    @property
    def nbytes(self) -> int:
        return sum(slot.nbytes for slot in self._slots if slot.buffer is not None)

    def assign(self, needs: Sequence[Need]) -> dict[Hashable, Slot]:
        """Gives each need a slot that nothing else holds while it lives. It allocates nothing yet."""
        schedule = _Schedule(self._slots, self._reuses)
        # Needs go back to the slots that they had, so that a smaller shape fits wherever a larger one did.
        homeless: list[Need] = []
        for need in sorted(needs, key=lambda need: -need.nbytes):
            homes = self._homes.get(need.name, [])
            slot = next((s for s in homes if s.nbytes >= need.nbytes and schedule.is_free(s, need)), None)
            if slot is None:
                homeless.append(need)
            else:
                schedule.place(need, slot)
        for need in homeless:
            homes = self._homes.get(need.name, [])
            if (slot := schedule.nearest_free(need, homes)) is None:
                self._slots.append(slot := Slot(len(self._slots)))
            schedule.place(need, slot)
            self._homes[need.name] = list(dict.fromkeys([*homes, slot]))
        self._tenants = schedule.tenants
        return {need.key: slot for slot, held in schedule.tenants.items() for need in held}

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
