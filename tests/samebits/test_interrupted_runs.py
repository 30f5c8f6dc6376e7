"""Ctrl-C and forks cut runs short."""

import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import refimpl
import samebits
from refimpl.runtime.threads import in_parallel
from samebits.runtime import model as model_module
from tests.graph_helpers import graph_of, normal

ROOT = Path(samebits.__file__).parents[1]
GRAPH = graph_of(lambda g, x: g.softmax(g.softmax(g.softmax(x))), ("batch", 8))


def interrupted(action, is_target):
    """Whether the action was cut short, at the first line that `is_target` takes."""

    def tracer(frame, event, argument):
        if event == "line" and is_target(frame):
            raise KeyboardInterrupt
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def nth_line(number, folders):
    lines = itertools.count()
    return lambda frame: any(each in frame.f_code.co_filename for each in folders) and next(lines) == number


def first_visit_after(seen, folders):
    """Each line of the source in turn, the first time that it runs."""

    def is_target(frame):
        place = frame.f_code.co_filename, frame.f_lineno
        return any(each in place[0] for each in folders) and place not in seen and not seen.add(place)

    return is_target


@pytest.mark.parametrize("is_planned", [True, False], ids=["planned", "new shape"])
def test_an_interrupt_at_any_line_of_a_run_that_grows_the_pool_leaves_the_model_usable(ops, is_planned, monkeypatch):
    monkeypatch.setattr(model_module, "SHAPES_KEPT", 2 if is_planned else 1)
    small, large = normal(1, 8), normal(300, 8)
    expected = [(x, samebits.load(GRAPH, "cpu").run(x)["y"].tobytes()) for x in (large, small)]
    folders, seen = (f"{ROOT}/samebits/runtime", f"{ROOT}/gpu/runtime/recording", "cachetools"), set()
    for number in itertools.count():
        model = samebits.load(GRAPH, ops, disable="specialize")
        if is_planned:
            model.run(large)
            model.pool.release()
        model.run(small)
        is_target = nth_line(number, folders) if is_planned else first_visit_after(seen, folders)
        if not interrupted(lambda: model.run(large), is_target):  # noqa: B023
            break
        for x, bits in expected:
            assert model.run(x)["y"].tobytes() == bits
    assert number > 100


def test_an_interrupt_while_kernels_are_swapped_in_leaves_no_partial_recording(ops):
    x, model = normal(3, 8), samebits.load(GRAPH, ops, disable="specialize")
    expected, (executable,) = model.run(x)["y"].tobytes(), model._executables.values()
    for number in itertools.count():
        step = executable.work[1]
        executable._arrived.append((step, ops.plan(step.problem())))
        if not interrupted(executable.swap_in, nth_line(number, ["executable.py"])):
            break
        model.pool.fill(0xFF)
        assert model.run(x)["y"].tobytes() == expected
    assert number > 20


def test_no_helper_works_on_after_an_interrupt():
    def attempt(number):
        busy, caller = set(), threading.current_thread()

        def task(start, stop):
            if threading.current_thread() is not caller:
                busy.add(start)
            threading.Event().wait(0.001 if threading.current_thread() is caller else 0.01)
            busy.discard(start)

        was_cut = interrupted(lambda: in_parallel(task, 3, 1 << 20), nth_line(number, ["threads.py"]))
        assert not busy
        return was_cut

    refimpl.set_threads(3)
    try:
        assert len(list(itertools.takewhile(attempt, itertools.count()))) > 15
    finally:
        refimpl.set_threads(None)


FORKING = """
import faulthandler, os, signal, sys, threading
import numpy as np
import refimpl, samebits

faulthandler.dump_traceback_later(200, exit=True)
refimpl.set_threads(2)
graph = samebits.Graph()
graph.output("y", graph.softmax(graph.softmax(graph.input("x", ("batch", 512)))))
model, x = samebits.load(graph, "cpu"), np.random.default_rng(0).random((600, 512), np.float32)
expected = model.run(x)["y"]
stopped, forked, seen = threading.Semaphore(0), threading.Semaphore(0), set()

def stop_in_each_file(frame, event, argument):
    name = os.path.basename(frame.f_code.co_filename), frame.f_back.f_code.co_name == "__get__"
    if name not in seen and name[0] in ("pool.py", "threads.py", "layout.py", "softmax.py"):
        seen.add(name)
        stopped.release()
        forked.acquire()

def run():
    sys.settrace(stop_in_each_file)
    model.run(x[1:])
    sys.settrace(None)
    seen.add("end")
    stopped.release()

threading.Thread(target=run, daemon=True).start()
forks = 0
while stopped.acquire() and "end" not in seen:
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int(model.run(x[2:])["y"].tobytes() != expected[2:].tobytes()))
    assert os.waitpid(child, 0)[1] == 0
    forks += 1
    forked.release()
print(forks)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_that_is_forked_during_another_threads_run_can_run():
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, cwd=ROOT, check=False)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) >= 4
