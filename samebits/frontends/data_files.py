"""Finds the files that hold a model's weights. A model cannot name a file from anywhere else."""

import os
import stat
from pathlib import Path, PureWindowsPath


def file_beside(location: str, model: Path) -> tuple[Path, int]:
    """The real file, and its size."""
    if PureWindowsPath(location).anchor or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise ValueError(f"the location {location!r} leaves the model's folder; keep the data beside the model")
    path = Path(os.path.realpath(model.parent / location))
    if not _belongs_to(path, model):
        raise ValueError(f"{location!r} is a link that leaves the model's folder; keep the data beside the model")
    if not path.exists():
        raise ValueError(f"there is no file {location!r}; keep it beside the model")
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{location!r} is not a file")
    return path, status.st_size


def _belongs_to(real_path: Path, model: Path) -> bool:
    """Whether a file is in the model's folder, or in the store that the model itself is linked into.

    In the Hugging Face cache, CACHE/REPO/snapshots/... links to CACHE/REPO/blobs, which may link on to CACHE/blobs.
    """
    folder = model.parent.resolve()
    repositories = [each.parent for each in folder.parents if each.name == "snapshots"]
    stores = [owner / "blobs" for repository in repositories for owner in (repository, repository.parent)]
    return real_path.parent == model.resolve().parent or any(map(real_path.is_relative_to, [folder, *stores]))
