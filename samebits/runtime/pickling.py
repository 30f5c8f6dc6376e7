"""Models travel to other processes as what they were loaded from. Plans, kernels and device memory stay behind."""

import io
import pickle
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import cloudpickle
import numpy as np

import samebits
from layouts import ArgumentError, Layout, Tensor
from layouts.dtypes import NUMPY, Array
from layouts.forks import ForkSafeOwner
from opspec import Ops
from samebits.ir.steps import Constant
from samebits.runtime import backends


class _Parcel(NamedTuple):
    made_by: str
    loader: bytes  # pickled
    buffers: list[Array]  # its arrays, kept apart so that the weights are not copied


class LoadedAgain:
    """An unpickled one loads at its first use: a scheduler that only hands it on must not open a device, and
    `multiprocessing.Pool` hangs on an error in unpickling."""

    def _loader(self) -> Callable[[], Self]:
        raise NotImplementedError

    def __getstate__(self) -> _Parcel:
        return vars(self).get("_parcel") or _packed(self._loader())

    def __setstate__(self, parcel: _Parcel) -> None:
        self._parcel, self._loading = parcel, ForkSafeOwner()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            state = vars(self)
            if "_loading" in state and not name.startswith("__"):
                with self._loading.lock:
                    if "_parcel" in state:
                        state.update(vars(_unpacked(state["_parcel"])()))
                        del state["_parcel"]
            return object.__getattribute__(self, name)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A graph's nodes are closures, which the standard pickler refuses."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Constant):
            return Constant, (value.tensor,)
        if isinstance(value, Tensor):
            return _tensor, (value.layout, value.buffer.view(np.uint8), value.packed is not None)
        if isinstance(value, Ops) and value.name == "cpu":
            return backends.backend, ("cpu",)
        return super().reducer_override(value)


def _tensor(layout: Layout, data: Array, is_prepared: bool) -> Tensor:
    tensor = Tensor(layout, np.require(data.view(NUMPY[layout.dtype]), requirements="A"))
    tensor.packed = {} if is_prepared else None
    return tensor


def _packed(loader: Callable[[], Any]) -> _Parcel:
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(file, 5, buffers.append).dump(loader)
    return _Parcel(_versions(), file.getvalue(), [np.frombuffer(each.raw(), np.uint8) for each in buffers])


def _unpacked(parcel: _Parcel) -> Callable[[], Any]:
    if parcel.made_by != _versions():  # it holds bytecode, and names that are internal
        raise ArgumentError(f"the model was pickled by {parcel.made_by}, but this is {_versions()}; load it here anew")
    return pickle.loads(parcel.loader, buffers=parcel.buffers)


def _versions() -> str:
    return f"samebits {samebits.__version__} on Python {sys.version_info.major}.{sys.version_info.minor}"
