"""Shape-specialized kernels: a launch's sizes and strides are compiled in, on a background thread.

No kernel needs a second source. Each argument that is passed by value is shadowed by a constant of the same bytes, and
the compiler folds it through the index arithmetic. The arithmetic on data stays as it is, and so do the bits.
"""

import atexit
import os
import re
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpu.runtime.choice import Choice
from gpu.runtime.launch import Launch, Program
from gpu.runtime.plan import GpuPlan
from gpu.runtime.programs import Programs, verbosity
from gpu.runtime.source import source_of

PROGRAMS_KEPT = 256
_JOBS_KEPT = 256

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_LIST_MACRO = re.compile(r"^#define (\w+) (.*,.*)$", re.M)
_PARAMETER = re.compile(r"\s*([\w\s]+?)\s+(\w+)\s*")


@dataclass(frozen=True)
class SpecializedProgram(Program):
    kernel: str
    values: tuple[bytes | None, ...]  # one for each argument; None for a buffer

    def edited(self, source: str) -> str:
        head = re.compile(rf"(\bvoid\s+{self.kernel}\s*\()([^{{}};]*?)\)\s*\{{")
        macros = dict(_LIST_MACRO.findall(_COMMENT.sub("", source).replace("\\\n", " ")))
        return head.sub(lambda match: self._with_constants(match, macros), source)

    def _with_constants(self, head: re.Match[str], macros: dict[str, str]) -> str:
        parameters, constants = _expanded(_COMMENT.sub("", head[2]), macros).split(","), []
        if len(parameters) != len(self.values) or "#" in head[2]:  # there is no telling which is which
            return head[0]
        for position, value in enumerate(self.values):
            if value is not None and (declared := _PARAMETER.fullmatch(parameters[position])):
                kind, name = declared.groups()
                words = np.frombuffer(value + bytes(-len(value) % 4), "<u4")
                parameters[position] = f"{kind} {name}_unused"
                constants.append(
                    f"const union {{ uint words[{words.size}]; {kind} value; }} {name}_bits = "
                    f"{{{{{', '.join(f'{word}u' for word in words)}}}}};\n{kind} {name} = {name}_bits.value;\n"
                )
        return f"{head[1]}{','.join(parameters)}) {{\n{''.join(constants)}"


def _expanded(parameters: str, macros: dict[str, str]) -> str:
    """Kernels share runs of parameters through macros."""
    return re.sub(r"\w+", lambda word: _expanded(macros[word[0]], macros) if word[0] in macros else word[0], parameters)


def specialized(launch: Launch) -> Launch:
    """The launch itself if its kernel has nothing to compile in."""
    values = tuple(
        argument.tobytes() if isinstance(argument, np.generic) else argument if isinstance(argument, bytes) else None
        for argument in launch.arguments
    )
    program = SpecializedProgram(launch.program.file, launch.program.defines, launch.kernel, values)
    return launch if source_of(program) == source_of(launch.program) else replace(launch, program=program)


class Builder:
    """One thread that builds while there is work. At exit it finishes the build in hand and drops the rest."""

    def __init__(self) -> None:
        self._jobs: deque[tuple[GpuPlan, Callable[[GpuPlan], None]]] = deque(maxlen=_JOBS_KEPT)
        self._kept: OrderedDict[tuple[Programs, Program], None] = OrderedDict()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process = os.getpid()
        atexit.register(self._stop)

    def __len__(self) -> int:
        """The specialized programs that are kept."""
        return len(self._kept)

    def submit(self, plan: GpuPlan, deliver: Callable[[GpuPlan], None]) -> None:
        """`deliver` is called on the builder's thread. A plan that cannot be specialized is never delivered."""
        with self._lock:
            self._jobs.append((plan, deliver))
            if self._thread is None:
                self._process = os.getpid()
                self._thread = threading.Thread(target=self._work, name="samebits-specialize", daemon=True)
                self._thread.start()

    def wait(self) -> None:
        if (thread := self._thread) is not None:
            thread.join()

    def _stop(self) -> None:
        if os.getpid() == self._process:
            self._jobs.clear()
            self.wait()  # a driver that is unloaded in the middle of a build crashes

    def _work(self) -> None:
        while (job := self._next_job()) is not None:
            plan, deliver = job
            launches = [specialized(launch) for launch in plan.launches]
            own = [launch for launch in launches if isinstance(launch.program, SpecializedProgram)]
            if not own:
                continue
            try:
                deliver(GpuPlan(plan.device, plan.problem, Choice(plan.variant, launches, dict(plan.declined))))
            except Exception as error:  # the shape-agnostic kernel stays in use, and the queue must go on
                if verbosity():
                    print(f"samebits: not specializing {plan.problem}: {error}", file=sys.stderr)
            finally:
                self._keep(plan.device.programs, own)

    def _next_job(self) -> tuple[GpuPlan, Callable[[GpuPlan], None]] | None:
        with self._lock:
            try:
                return self._jobs.popleft()
            except IndexError:
                self._thread = None
                return None

    def _keep(self, programs: Programs, launches: list[Launch]) -> None:
        with self._lock:
            for launch in launches:
                self._kept[programs, launch.program] = None
                self._kept.move_to_end((programs, launch.program))
            while len(self._kept) > PROGRAMS_KEPT:
                (owner, program), _ = self._kept.popitem(last=False)
                owner.forget(program)


builder = Builder()
