"""How prompts are cut into passes. Widths are powers of two, so that few recordings are needed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpu.runtime.launch import power_of_two_above

_FEWEST_ROWS = 8


class Chunks(NamedTuple):
    most_rows: int
    pass_cost: int  # in rows: reading the weights takes as long as multiplying this many

    def cut(self, first: int, end: int, slots: int = 1) -> Iterator[tuple[int, int]]:
        """The position and the width of each pass. The last may be padded, by less than two more passes would cost."""
        while first < end:
            width = min(self.most_rows // slots, power_of_two_above(max(end - first, _FEWEST_ROWS // slots)))
            if (first + width - end) * slots > 2 * self.pass_cost and width // 2 * slots >= _FEWEST_ROWS:
                width = power_of_two_above(end - first + 1) // 2
            yield first, width
            first += width

    def together(self, lengths: Mapping[int, int], slots: int) -> set[int]:
        """The slots whose prompts should share passes. Those pad every slot to the longest, so long ones go alone."""
        if slots > self.most_rows:
            return set()
        order = sorted(lengths, key=lengths.__getitem__)
        gain, best = 0, (0, 0)
        for count, slot in enumerate(order, 1):
            gain += self._cost(lengths[slot], 1)
            best = max(best, (gain - self._cost(lengths[slot], slots), count))
        return set(order[: best[1]])

    def has_room_for_last(self, length: int) -> bool:
        """Whether a lone prompt's last token costs less in its prefill than in a pass of its own."""
        return self._cost(length, 1) - self._cost(length - 1, 1) < self.pass_cost

    def _cost(self, length: int, slots: int) -> int:
        return sum(self.pass_cost + slots * width for _, width in self.cut(0, length, slots))
