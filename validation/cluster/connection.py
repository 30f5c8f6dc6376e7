"""All that a campaign asks of Dask. It connects to a scheduler, and listens on no port."""

import operator
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from layouts import ArgumentError
from layouts.text import printable
from validation.cluster.seat import Seat


class ClusterError(Exception):
    """The campaign cannot go on, through no fault of a kernel."""


class Connection:
    def __init__(self, address: str, patience: float) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ArgumentError('--scheduler needs Dask: pip install "samebits[dask]"') from None
        self._address = printable(address)
        # A client that fails to connect must be closed now: as Python exits, it would hang for twice its timeout.
        self._client = Client.__new__(Client)
        try:
            Client.__init__(self._client, address, timeout=patience, set_as_default=False, name="samebits-validate")
        except BaseException as error:  # by the address's protocol, and Dask's settings for it
            with suppress(Exception):
                self.close()
            if not isinstance(error, Exception):
                raise
            raise ClusterError(f"no scheduler answers at {self._address}: {printable(str(error))}") from None

    def close(self) -> None:
        self._client.close()

    def threads(self) -> dict[str, int]:
        """Of each worker, by its address."""
        with self._talking():
            return self._client.nthreads()

    def place(self, seat: Seat, worker: str) -> Any:
        """A handle to a copy on that worker."""
        with self._talking():
            return self._client.submit(pickle.loads, pickle.dumps(seat), workers=[worker], pure=False)

    def call(self, handle: Any, worker: str, method: Callable[..., Any], *arguments: Any) -> Future[bytes]:
        """Of a seat's method. If the worker is lost, no answer comes."""
        with self._talking():
            executor = self._client.get_executor(workers=[worker], pure=False)
            return executor.submit(operator.call, handle, pickle.dumps((method, arguments)))

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask has no class for these, and a closed client raises several
            raise ClusterError(f"the scheduler at {self._address} was lost: {printable(str(error))}") from None
