"""Assembles a program's source from its kernel file, the headers that it includes and its macros."""

import re
from functools import cache
from pathlib import Path

from gpu.runtime.launch import Program

# A file is known by its name alone, in includes too.
KERNEL_FILES = {path.name: path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".cl", ".h")}

_INCLUDE = re.compile(r'^#include "([\w.]+)"( +// if called)?$', re.MULTILINE)
_FUNCTION = re.compile(r"^INLINE \w+ (\w+)\(", re.MULTILINE)


def source_of(program: Program) -> str:
    """One self-contained text, so that caches which hash it notice a change to any header.

    An include that is marked `// if called` is left out unless the macros call one of that header's functions.
    """
    macros = "".join(f"#define {name} {value}\n" for name, value in program.defines)
    included: set[str] = set()

    def is_called(name: str) -> bool:
        return any(f"{function}(" in macros for function in _FUNCTION.findall(kernel_file(name)))

    def expand(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return _INCLUDE.sub(
            lambda match: expand(match[1]) if not match[2] or is_called(match[1]) else "", kernel_file(name)
        )

    return macros + expand(program.file)


@cache
def kernel_file(name: str) -> str:
    return KERNEL_FILES[name].read_text(encoding="utf-8")
