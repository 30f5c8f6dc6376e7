"""A Hugging Face checkpoint's files. Only data is read: none of its code is fetched or run, and no pickle."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from layouts import ArgumentError, ArgumentTypeError
from layouts.dtypes import Array
from layouts.text import printable
from samebits.language.documents import read_object

_PACKAGES = "huggingface_hub", "jinja2", "psutil", "safetensors", "tokenizers"
_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_DOCUMENTS = ["config.json", "generation_config.json", "chat_template.jinja"]
_DOCUMENTS += ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_DTYPES = {"F32": "f32", "F16": "f16", "BF16": "bf16"}


class Checkpoint:
    """A folder, or else a name on the hub. Its weights are fetched only once `Tensors` asks for them."""

    def __init__(self, model: str | os.PathLike[str], revision: str | None) -> None:
        if missing := [name for name in _PACKAGES if find_spec(name) is None]:
            raise ArgumentError(f'language models need {", ".join(missing)}: pip install "samebits[language]"')
        if not isinstance(model, (str, os.PathLike)):
            raise ArgumentTypeError(f"model must be a folder or a Hugging Face id, not {type(model).__name__}")
        self.name, self.revision = os.fspath(model), revision
        self.folder, self._is_on_hub = Path(model), not os.path.isdir(model)
        if self._is_on_hub and (not isinstance(model, str) or os.path.lexists(model)):
            raise ArgumentError(f"{self.name!r} is not a folder; give the one that holds config.json")
        if revision is not None and not self._is_on_hub:
            raise ArgumentError(f"{self.name!r} is a folder, and only a model on the hub has a revision")
        self.fetch(*_DOCUMENTS, _INDEX)
        self.revision = self.folder.name if self._is_on_hub else None

    def fetch(self, *names: str) -> None:
        if self._is_on_hub:
            from huggingface_hub import snapshot_download

            try:
                self.folder = Path(snapshot_download(self.name, revision=self.revision, allow_patterns=list(names)))
            except Exception as error:  # the client also lets through those of its HTTP library
                reason = printable(" ".join(str(error).split()))
                raise ArgumentError(f"{self.name!r} is no folder, and the hub does not give it: {reason}") from error

    def optional(self, name: str) -> dict[str, Any]:
        return read_object(self.folder / name) if (self.folder / name).exists() else {}

    def weight_files(self) -> list[Path]:
        names = [_WHOLE]
        if index := not (self.folder / _WHOLE).exists() and self.optional(_INDEX):
            files = index.get("weight_map")
            if not isinstance(files, dict) or not all(map(_is_shard, files.values())):
                raise ArgumentError(f"{self.folder / _INDEX} must map tensors to .safetensors files in its own folder")
            names = sorted(set(files.values()))
        self.fetch(*names)
        if missing := [name for name in names if not (self.folder / name).is_file()]:
            raise ArgumentError(f"{self.name!r} has no {missing[0]!r}; weights are read only from safetensors files")
        return [self.folder / name for name in names]


class Tensors:
    """Gives a checkpoint's tensors one at a time, and hashes those that it gives."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._files: dict[str, Path] = {}
        self._lines: dict[str, str] = {}
        for path in checkpoint.weight_files():
            with _opened(path) as file:
                names = file.keys()
            for name in names:
                if self._files.setdefault(name, path) != path:
                    raise ArgumentError(f"tensor {name!r} is in both {self._files[name].name} and {path.name}")

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str, *shape: int) -> Array:
        if name not in self:
            raise ArgumentError(f"the checkpoint has no tensor {name!r}, which its config.json calls for")
        with _opened(self._files[name]) as file:  # anew for each, so that the pages that it maps are let go
            stored = file.get_slice(name)
            if stored.get_dtype() not in _DTYPES:
                raise ArgumentError(f"tensor {name!r} is {stored.get_dtype()}; only {', '.join(_DTYPES)} are supported")
            if tuple(stored.get_shape()) != shape:
                raise ArgumentError(f"tensor {name!r} is {stored.get_shape()}, but config.json calls for {list(shape)}")
            dtype, array = _DTYPES[stored.get_dtype()], file.get_tensor(name)
        digest = hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()
        self._lines[name] = f"{name} {dtype} {','.join(map(str, shape))} {digest}\n"
        return array

    def finish(self) -> str:
        """The hash of all weights, however they are sharded. Receipts hold it, so its rule is frozen."""
        if unused := [name for name in self._files if name not in self._lines and not name.endswith(".inv_freq")]:
            raise ArgumentError(f"the checkpoint has a tensor {unused[0]!r}, for which its config.json has no place")
        return hashlib.sha256("".join(self._lines[name] for name in sorted(self._lines)).encode()).hexdigest()


def _is_shard(name: Any) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and not set(name) & set("/\\:*?[\0")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(path, "np") as file:
            yield file
    except (safetensors.SafetensorError, OSError) as error:
        raise ArgumentError(f"{path} is not a whole safetensors file: {error}") from None
