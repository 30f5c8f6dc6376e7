"""Saves a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from layouts.errors import ArgumentError


def check_replaceable(path: Path) -> None:
    """Refuses a path that `replacing` would, before the work of making what goes there."""
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent) or not os.access(target.parent, os.W_OK):
        raise ArgumentError(f"{path} cannot be written; name a file in a folder that exists and is writable")
    if os.path.lexists(target) and not (os.path.isfile(target) and os.access(target, os.W_OK)):
        raise ArgumentError(f"{path} cannot be written: it is read-only, or is not a plain file")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. A link and permissions stay as they were."""
    check_replaceable(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise ArgumentError(f"{path} cannot be written: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)
