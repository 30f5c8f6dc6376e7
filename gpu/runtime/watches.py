"""Small results that come to the host in the background, to be judged there without holding up the device."""

import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpu.drivers.interface import Driver
from gpu.drivers.staging import Event
from layouts.dtypes import Array

Judge = Callable[[Array], None]

_SLOTS_AT_ONCE = 64
_UNWRITTEN = 0xA5


@dataclass(eq=False)
class _Watch:
    slot: Array  # pinned
    judge: Judge


class Watches:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._lock = driver, threading.RLock()
        self._free: dict[int, list[Array]] = defaultdict(list)
        self._pending: deque[tuple[_Watch, Event]] = deque()
        self._in_graphs: weakref.WeakSet[_Watch] = weakref.WeakSet()  # each replay of a caller's graph writes them anew

    def add(self, buffer: Any, nbytes: int, judge: Judge) -> Callable[[], None]:
        """`judge` will get the bytes that the buffer holds after the work submitted so far.

        Outside a capture, the function that is returned waits for that, and for no later work.
        """
        with self._lock:
            free = self._free[nbytes]
            if not free:
                free += list(self._driver.allocate_pinned(_SLOTS_AT_ONCE * nbytes).reshape(_SLOTS_AT_ONCE, nbytes))
            watch = _Watch(free.pop(), judge)
            watch.slot.fill(_UNWRITTEN)
            event = self._driver.start_small_read(watch.slot, buffer)
            if self._driver.keep_with_capture(watch):
                self._in_graphs.add(watch)
                weakref.finalize(watch, free.append, watch.slot)
            else:
                self._pending.append((watch, event))

        def wait() -> None:
            event.wait()
            with self._lock:
                while any(each is watch for each, _ in self._pending):
                    self._judge_next()

        return wait

    def settle(self, wait: bool) -> None:
        """Judges those that have arrived, or all. The first error is raised, once; those behind it wait their turn."""
        if not self._pending and not self._in_graphs:
            return
        with self._lock:
            while self._pending and (wait or self._pending[0][1].is_done()):
                self._judge_next()
            for watch in list(self._in_graphs) if wait else ():
                data = watch.slot.copy()
                if (data != _UNWRITTEN).any():
                    watch.slot.fill(_UNWRITTEN)
                    watch.judge(data)

    def _judge_next(self) -> None:
        self._pending[0][1].wait()
        watch, _ = self._pending.popleft()
        data = watch.slot.copy()
        self._free[data.size].append(watch.slot)
        watch.judge(data)
