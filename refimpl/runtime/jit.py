"""Compiles with IEEE arithmetic, and caches the result under a hash of every source that went into it.

Numba's own cache misses changes to a callee in another file, and fails where no folder is writable. It has no
public hook for another, so this file uses private names, and setup.cfg pins the versions that they are tested with.
"""

import contextlib
import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, compiler, serialize

from refimpl.runtime.compiler import Dispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^\s*(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)
# They hold nothing that is compiled, and import nearly everything.
_PLUMBING = ("refimpl", "refimpl.runtime.cpu", "opspec.backend", "opspec.functions")


def jit(function: Function, *homes: str) -> Function:
    """Compiled functions cannot allocate: callers pass scratch arrays. That keeps reference counts out of loops.

    `homes` names the modules of any callees that the function's own module does not import.
    """
    return _dispatcher(function, True, *homes)


@cache  # an address is valid only while its function lives
def _dispatcher(function: Callable[..., Any], for_python: bool, *homes: str) -> Any:
    dispatcher = Dispatcher(function, for_python)
    if function.__module__.startswith("refimpl."):
        dispatcher._cache = _SourceCache(function, for_python, homes)
    return dispatcher


def entry_point(function: Any, *argument_types: Any, homes: tuple[str, ...] = ()) -> int:
    """The address of a compiled function, for `call_at`. A direct call would compile a copy of it into the caller."""
    dispatcher = _dispatcher(function.py_func, False, *homes)
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def cache_folder() -> Path:
    chosen = os.environ.get("SAMEBITS_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(home, "samebits")


def sources_of(module: str) -> dict[str, str]:
    """The text of a module and of all in the project that it imports, at any depth, by name."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in sources and name not in _PLUMBING and (found := _read(name)):
            sources[name] = found[0]
            waiting += found[1]
    return sources


@cache
def _read(module: str) -> tuple[str, list[str]] | None:
    """Its text and all that it may import as a module; None unless it is a module of the project."""
    place = _ROOT.joinpath(*module.split("."))
    paths = [path for path in (place.with_suffix(".py"), place / "__init__.py") if path.is_file()]
    if module.partition(".")[0] not in ("layouts", "opspec", "refimpl") or not paths:
        return None
    text, imported = paths[0].read_text(encoding="utf-8"), []
    for parent, names in _IMPORT.findall(text):
        imported += [parent] * bool(parent) + [f"{parent}.{n}".lstrip(".") for n in re.findall(r"\w[\w.]*", names)]
    return text, imported


@cache
def _source_hash(module: str) -> str:
    return hashlib.sha256(repr(sorted(sources_of(module).items())).encode()).hexdigest()


class _SourceCache(caching.NullCache):  # type: ignore[misc]
    """One file per function and signature. A file that is missing, damaged or unwritable only costs a compile."""

    def __init__(self, function: Callable[..., Any], for_python: bool, homes: tuple[str, ...]) -> None:
        self._name = f"{function.__module__}.{function.__name__}" + ("" if for_python else "-entry")
        self._sources = [_source_hash(module) for module in (function.__module__, *homes)]

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        digest, payload = stored[:32], stored[32:]
        if hashlib.sha256(payload).digest() != digest:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        path = self._path(signature, result.codegen)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            os.replace(file.name, path)

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = (self._sources, str(signature), codegen.magic_tuple(), numba.__version__, sys.version)
        return cache_folder() / "numba" / f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
