"""Assembles a program's source from its kernel file, the headers that it includes and its macros."""

import re
from functools import cache
from pathlib import Path

from gpu.runtime.launch import Program

# A file is known by its name alone, in includes too.
KERNEL_FILES = {path.name: path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".cl", ".h")}

_INCLUDE = re.compile(r'^#include "([\w.]+)"$', re.MULTILINE)


def source_of(program: Program) -> str:
    """One self-contained text, so that caches which hash it notice a change to any header."""
    included: set[str] = set()

    def expand(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return _INCLUDE.sub(lambda match: expand(match[1]), kernel_file(name))

    return "".join(f"#define {name} {value}\n" for name, value in program.defines) + expand(program.file)


@cache
def kernel_file(name: str) -> str:
    return KERNEL_FILES[name].read_text(encoding="utf-8")
