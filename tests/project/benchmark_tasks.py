"""Tasks for the benchmarks' processes, in a module that is quick for them to import."""

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple


class Scripted(NamedTuple):
    script: str
    folder: Path = Path()
    colour: str = ""

    @property
    def environment(self):
        return {"COLOUR": self.colour} if self.colour else {}

    def run(self, alone):
        pid, done = self.folder / "pid", self.folder / "done"
        if self.script == "raise":
            raise ValueError("wrong")
        if self.script == "colour":
            return os.environ.get("COLOUR")
        if self.script == "die":
            os._exit(1)
        if self.script == "hang":
            signal.pause()
        if self.script == "bystander":
            pid.symlink_to(f"/proc/{os.getpid()}")
            wait_until(done.exists)
        if self.script == "alone":
            wait_until(pid.exists)
            with alone():
                wait_until(lambda: "stopped" in (pid / "status").read_text())
            done.touch()
            return "paused"
        return os.getpid()

    def tidy_up(self):
        return self.script != "spoil"


def wait_until(is_so):
    while not is_so():
        time.sleep(0.01)
