"""Compiles with IEEE arithmetic, and caches the result under a hash of every source that went into it.

Numba's own cache misses changes to a callee in another file, and fails where no folder is writable.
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

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (refimpl[\w.]+|opspec\.ops[\w.]+|layouts\.dtypes) import", re.MULTILINE)


def jit(function: Function) -> Function:
    """Compiled functions cannot allocate: callers pass scratch arrays. That keeps reference counts out of loops."""
    options = {"nogil": True, "fastmath": False, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    if function.__module__.startswith("refimpl."):
        dispatcher._cache = _SourceCache(function)
    return dispatcher


def entry_point(function: Any, *argument_types: Any) -> int:
    """The address of a compiled function, for `call_at`. A direct call would compile a copy of it into the caller."""
    function.compile(argument_types)
    result = function.overloads[argument_types]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def cache_folder() -> Path:
    chosen = os.environ.get("SAMEBITS_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(home, "samebits")


@cache
def _source_hash(module: str) -> str:
    """Covers the module, and what it imports of the reference, the op specs and the dtypes, at any depth."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        path = _ROOT.joinpath(*name.split(".")).with_suffix(".py")
        if name not in sources and path.exists():
            sources[name] = path.read_text(encoding="utf-8")
            waiting += _IMPORT.findall(sources[name])
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


class _SourceCache(caching.NullCache):  # type: ignore[misc]
    """One file per function and signature. A file that is missing, damaged or unwritable only costs a compile."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._sources = _source_hash(function.__module__)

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
