"""The files that users' kernels are made of, so that they can go to another machine. No other file goes with them."""

import ast
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from validation.own.loading import load_kernel, script_of
from validation.runner.identity import PACKAGES


class KernelFiles(NamedTuple):
    contents: dict[str, bytes]  # by their paths from the folder that holds them all
    names: dict[str, str]  # for each kernel's FILE:NAME, the same from that folder

    @classmethod
    def of(cls, kernels: Sequence[str]) -> "KernelFiles":
        if not kernels:
            return cls({}, {})
        scripts = {name: script_of(name) for name in kernels}
        paths = {path for script in set(scripts.values()) for path in _with_imports(script)}
        paths = {Path(os.path.abspath(each)) for each in paths.union(*(load_kernel(name).files for name in kernels))}
        root = os.path.commonpath([path.parent for path in paths])
        contents = {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(paths)}
        names = {name: f"{scripts[name].relative_to(root).as_posix()}:{load_kernel(name).name}" for name in kernels}
        return cls(contents, names)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.contents).encode()).hexdigest()[:12]

    def write_to(self, folder: Path) -> None:
        for name, content in self.contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def _with_imports(script: Path) -> list[Path]:
    """The script, and the modules in its folder that an import statement in any of them names."""
    files = [script]
    for file in files:
        for module in _imported(file, script.parent):
            candidates = module.with_suffix(".py"), module / "__init__.py"
            files += [each for each in candidates if each.is_file() and each not in files]
    return files


def _imported(file: Path, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it will say so
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            start, names = folder, [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.relative_to(folder).parts) - 1:
            start = file.parents[node.level - 1] if node.level else folder
            names = [f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            if start != folder or parts[0] not in PACKAGES:
                yield from (start.joinpath(*parts[:count]) for count in range(1, len(parts) + 1))
