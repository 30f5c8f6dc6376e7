import signal
from types import SimpleNamespace

import pytest

from validation.runner.process import Process


@pytest.mark.parametrize(("code", "words"), [(-15, "ended by signal 15"), (0xC0000005, "exited with status")])
def test_a_death_is_explained_without_the_signals_that_windows_lacks(monkeypatch, code, words):
    monkeypatch.delattr(signal, "SIGKILL")
    worker = SimpleNamespace(_process=SimpleNamespace(join=lambda seconds: None, exitcode=code))
    assert words in Process.cause_of_death(worker)
