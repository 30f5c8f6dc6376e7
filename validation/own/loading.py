"""Finds the kernels that a user's file declares."""

import importlib.util
import sys
import traceback
from functools import cache
from pathlib import Path

from layouts import ArgumentError, ArgumentTypeError
from validation.own.kernel import OwnKernel


def kernel_names(choice: str) -> list[str]:
    """FILE:NAME for each kernel that FILE or FILE:NAME stands for. A .cl file is declared by the .py file beside it."""
    file, name = _split(choice)
    declared = _declared_in(file)
    if name and name not in declared:
        raise ArgumentError(f"{file} declares no kernel {name!r}; use one of {', '.join(declared)}")
    return [f"{file}:{each}" for each in ([name] if name else declared)]


def load_kernel(full_name: str) -> OwnKernel:
    file, name = _split(full_name)
    return _declared_in(file)[name]


def script_of(full_name: str) -> Path:
    return _split(full_name)[0].with_suffix(".py").resolve()


def _split(choice: str) -> tuple[Path, str]:
    file, _, name = choice.rpartition(":")
    return (Path(file), name) if file and name.isidentifier() else (Path(choice), "")


@cache
def _declared_in(file: Path) -> dict[str, OwnKernel]:
    if not file.is_file() or file.suffix not in (".py", ".cl"):
        raise ArgumentError(f"{file} is not a .py or a .cl file; pass one, with :NAME after it for just one kernel")
    script = file.with_suffix(".py").resolve()
    if not script.is_file():
        raise ArgumentError(
            f"{file} needs {script.name} beside it, which declares it with validation.own.opencl_kernel"
        )
    specification = importlib.util.spec_from_file_location(f"samebits_own_{script.stem}", script)
    assert specification is not None and specification.loader is not None
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    sys.path.append(str(script.parent))  # for its own imports; last, so that no file there hides a package
    try:
        specification.loader.exec_module(module)
    except (ArgumentError, ArgumentTypeError) as error:
        raise type(error)(f"{script}: {error}") from None
    except (Exception, SystemExit):
        raise ArgumentError(f"{script} cannot be imported:\n{traceback.format_exc(limit=-2)}") from None
    declared = _named({each: name for name, each in vars(module).items() if isinstance(each, OwnKernel)})
    if not declared:
        raise ArgumentError(f"{script} declares no kernel; use opencl_kernel or python_kernel from validation.own")
    return declared


def _named(variables: dict[OwnKernel, str]) -> dict[str, OwnKernel]:
    """By their functions' names; or by their variables', where a factory or a lambda leaves those the same."""
    names = {each.name: each for each in variables}
    if len(names) == len(variables) and all(name.isidentifier() for name in names):
        return names
    return {name: each.renamed(name) for each, name in variables.items()}
