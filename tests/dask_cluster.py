"""A Dask cluster on the loopback interface, without any HTTP port. As a script, it is one of its nodes."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


class Cluster:
    """Its nodes work in a folder of their own, where no relative path of a test leads anywhere."""

    def __init__(self, folder):
        self._folder, self._workers = folder, []
        self._scheduler = self._start("scheduler")
        self.address = self._scheduler.stdout.readline().strip()

    def add_workers(self, *environments):
        """Returns their addresses."""
        started = [self._start("worker", self.address, **each) for each in environments]
        self._workers += started
        return [each.stdout.readline().strip() for each in started]

    def end_workers(self):
        while self._workers:
            _end(self._workers.pop())

    def end(self):
        self.end_workers()
        _end(self._scheduler)

    def _start(self, *arguments, **environment):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(self._folder)} | environment
        command = [sys.executable, "-P", __file__, *arguments]
        return subprocess.Popen(command, cwd=self._folder, env=environment, stdout=subprocess.PIPE, text=True)


def _end(process):
    process.kill()
    process.wait()
    process.stdout.close()


async def _serve(role, scheduler=None):
    from distributed import Scheduler, Worker
    from distributed.node import ServerNode

    ServerNode.start_http_server = lambda *arguments, **options: None  # Dask has no switch for it
    if version := os.environ.get("PRETEND_VERSION"):
        import samebits

        samebits.__version__ = version
    multiprocessing.current_process().daemon = True  # as under `dask worker`
    options = {"host": "127.0.0.1", "port": 0, "dashboard": False}
    async with Scheduler(**options) if role == "scheduler" else Worker(scheduler, nthreads=1, **options) as node:
        print(node.address, flush=True)
        await node.finished()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
