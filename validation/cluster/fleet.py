"""Follows the workers of a cluster as they come and go, and keeps them busy.

Dask would leave a task waiting for ever if its worker was lost and it was tied to it, and would move it to any kind of
device if it was not. So each task is tied to one worker, and is given out again from here.
"""

import math
import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gpu
from layouts.text import printable
from validation.cluster.connection import ClusterError, Connection
from validation.cluster.seat import OtherVersion, Seat
from validation.cluster.share import Share
from validation.own.files import KernelFiles
from validation.reporting.outcome import Kind, Standing
from validation.runner.batch import Job, subject_named
from validation.runner.campaign import Campaign, Settings
from validation.runner.identity import code_identity

_POLL_SECONDS = 0.5


@dataclass(eq=False)
class _Member:
    address: str
    seats: list[Any]  # handles
    shares: list[Share] = field(default_factory=list)  # one for each of its kinds of device, best first


class _Call(NamedTuple):
    """A job, or with none a survey."""

    member: _Member
    seat: int
    work: tuple[Share, Job] | None


class Fleet:
    def __init__(
        self,
        settings: Settings,
        files: KernelFiles,
        earlier: Sequence[Standing],
        say: Callable[[str], None],
        address: str,
        patience: float,
    ) -> None:
        self._settings, self._say, self._address, self._patience = settings, say, address, patience
        self._seat = Seat(code_identity(), settings, files)
        self._earlier = {each.outcome.environment.kind: each for each in earlier}
        self._shares: dict[Kind, Share] = {}
        self._members: dict[str, _Member] = {}
        self._calls: dict[Future[bytes], _Call] = {}
        self._polled = -math.inf
        self._refused: list[str] = []
        self.left_out: list[str] = []
        self.unopened: list[str] = []

    def standings(self) -> list[Standing]:
        present = {kind: share.standing() for kind, share in self._shares.items()}
        return [standing for _, standing in sorted((self._earlier | present).items())]

    def campaigns(self) -> list[Campaign]:
        return [share.campaign for share in self._shares.values()]

    def run(self, on_progress: Callable[[], None]) -> None:
        with closing(Connection(self._address, self._patience)) as self._connection:
            self._follow_workers()
            while self._calls:
                self._take_answers()
            if self._refused:
                refusals = "".join(f"\n  {each}" for each in self._refused)
                raise ClusterError(f"every worker needs samebits {code_identity()}; update or stop these:{refusals}")
            last_busy = time.monotonic()
            while self._hand_out() or self._unfinished():
                if self._calls:
                    last_busy = time.monotonic() + _POLL_SECONDS
                elif time.monotonic() - last_busy > self._patience:
                    raise ClusterError(f"no worker has had {' or '.join(self._unfinished())} for {self._patience:g} s")
                self._take_answers()
                on_progress()

    def _unfinished(self) -> list[str]:
        is_open = {kind: outcome.interrupted for kind, (outcome, _) in self._earlier.items()}
        is_open |= {kind: not share.campaign.is_finished for kind, share in self._shares.items()}
        return [printable(str(kind)) for kind in is_open if is_open[kind]] if is_open else ["a usable device"]

    def _follow_workers(self) -> None:
        if time.monotonic() - self._polled < _POLL_SECONDS:
            return
        threads, self._polled = self._connection.threads(), time.monotonic()
        for address in sorted(self._members.keys() - threads.keys()):
            self._lose(self._members[address])
        for address in sorted(threads.keys() - self._members.keys()):
            count = min(threads[address], self._settings.processes)
            member = _Member(address, [self._connection.place(self._seat, address) for _ in range(count)])
            self._members[address] = member
            needs_device = any(subject_named(name).needs_device for name in self._settings.subjects)
            self._start(_Call(member, 0, None), Seat.survey, needs_device)

    def _hand_out(self) -> bool:
        """Returns whether any call is under way."""
        for share in self._shares.values():
            share.plan()
        busy = {(call.member, call.seat) for call in self._calls.values()}
        seats = ((member, seat) for member in self._members.values() for seat in range(len(member.seats)))
        for member, seat in (each for each in seats if each not in busy):
            for share in member.shares:
                if taken := share.take((member.address, seat)):
                    self._start(_Call(member, seat, (share, taken[0])), Seat.run, taken[1])
                    break
        return bool(self._calls)

    def _start(self, call: _Call, method: Callable[..., Any], argument: Any) -> None:
        self._calls[self._connection.call(call.member.seats[call.seat], call.member.address, method, argument)] = call

    def _take_answers(self) -> None:
        if not self._calls:
            time.sleep(_POLL_SECONDS)
        for future in wait(self._calls, _POLL_SECONDS, FIRST_COMPLETED).done:
            if future in self._calls:
                self._take_answer(future)
        self._follow_workers()

    def _take_answer(self, future: Future[bytes]) -> None:
        member, _, work = self._calls[future]
        if future.cancelled() or (work and future.exception()):
            self._lose(member)
            return
        if error := future.exception():  # its seat could not even be made
            answer: Any = OtherVersion(f"it has another version or none: {error}")
        else:
            answer = pickle.loads(future.result())
        if isinstance(answer, (OtherVersion, gpu.DeviceError)):
            self._leave_out(member, str(answer))
            self._refused += self.left_out[-1:] * isinstance(answer, OtherVersion)
            for share, job in self._withdraw(member):
                share.give_back(job)
        elif isinstance(answer, Exception):
            raise type(answer)(f"on the worker {printable(member.address)}: {answer}")
        elif work:
            del self._calls[future]
            work[0].finish(work[1], member.address, answer)
        else:
            del self._calls[future]
            self._admit(member, answer)

    def _admit(self, member: _Member, survey: list[Any]) -> None:
        for offer in survey:
            if isinstance(offer, str):
                self.unopened.append(printable(f"{member.address}: {offer}"))
                self._say(f"could not open {self.unopened[-1]}")
                continue
            if (kind := offer.environment.kind) not in self._shares:
                ledger = self._earlier[kind].ledger if kind in self._earlier else None
                self._shares[kind] = Share(offer, self._settings, ledger)
            member.shares.append(self._shares[kind])
            self._say(f"{member.address} has {kind}")

    def _leave_out(self, member: _Member, reason: str) -> None:
        self.left_out.append(printable(f"{member.address}: {reason}"))
        self._say(f"left out {self.left_out[-1]}")

    def _lose(self, member: _Member) -> None:
        """If it is there after all, it is surveyed again."""
        if any(call.member is member and not call.work for call in self._calls.values()):
            self._leave_out(member, "it was lost before it had named its devices")
        else:
            self._say(f"lost {member.address}; its cases will run elsewhere")
        del self._members[member.address]
        for share, job in self._withdraw(member):
            share.lose(job, member.address)

    def _withdraw(self, member: _Member) -> list[tuple[Share, Job]]:
        """Gives it no more work, and returns what it has not finished."""
        member.seats, member.shares = [], []
        futures = [future for future, call in self._calls.items() if call.member is member]
        for future in futures:
            future.cancel()
        return [work for future in futures if (work := self._calls.pop(future).work)]
