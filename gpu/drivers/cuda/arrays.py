"""Other libraries' CUDA arrays as buffers, and our results as PyTorch's tensors."""

import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

from gpu.drivers.cuda import dlpack
from gpu.drivers.cuda.dlpack import Strided
from gpu.drivers.cuda.driver import CudaDriver
from gpu.drivers.cuda.memory import Buffer
from gpu.drivers.cuda.streams import LEGACY, StreamSource, cupy_stream, current_stream, torch_stream
from layouts import ArgumentTypeError
from layouts.dtypes import NUMPY
from layouts.tensor import BaseTensor


class Borrowed(Buffer):
    """A caller's memory. When it is dropped, its `owner` is held until the kernels that use it have finished."""

    __slots__ = ("_order", "_switches", "is_torchs")

    def __init__(self, address: int, size: int, owner: Any, driver: CudaDriver) -> None:
        self.int_ptr, self.size, self.owner, self._order = address, size, owner, driver.order
        self.is_torchs, self._switches, self.is_settled = is_torch_tensor(owner), driver.order.switches, None

    def __del__(self) -> None:
        # PyTorch's allocator waits by itself for the one stream that it has been told of.
        if not self.is_torchs or self._switches != self._order.switches:
            self._order.dropped.append((self.owner, self.size))


def is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_cupy_array(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def cuda_ordinal(value: Any) -> int | None:
    """The GPU that another library's array lies on, if it is a CUDA array."""
    if isinstance(value, BaseTensor) or not hasattr(value, "__dlpack_device__"):
        return None
    if is_torch_tensor(value):
        return value.get_device() if value.is_cuda else None
    kind, ordinal = value.__dlpack_device__()
    return int(ordinal) if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) else None


def stream_source(arrays: Iterable[Any]) -> StreamSource | None:
    """The library on whose current stream a call with these CUDA arrays runs."""
    found = None
    for array in arrays:
        if is_torch_tensor(array):
            return torch_stream
        found = cupy_stream if is_cupy_array(array) else found
    return found


def borrow(array: Any, driver: CudaDriver, argument: str) -> tuple[Strided, Any]:
    """Where the array lies, and what keeps it there. Our later work waits for whatever is still writing it."""
    try:
        if is_torch_tensor(array):
            return _borrow_from_torch(array, driver), array
        stream = current_stream(driver.ordinal)
        driver.follow(stream)
        capsule = array.__dlpack__(stream=stream.handle or LEGACY)
        return dlpack.read_capsule(capsule), capsule
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentTypeError(f"{argument} cannot be read as a CUDA array ({error})") from None


def _borrow_from_torch(tensor: Any, driver: CudaDriver) -> Strided:
    """The same facts as its capsule holds, in a fraction of the time."""
    if tensor.is_neg():
        raise ValueError("torch has yet to negate it; call resolve_neg()")
    stream = torch_stream(driver.ordinal)
    driver.follow(stream)
    address, dtype = tensor.data_ptr(), _names_of_torch().get(tensor.dtype) or str(tensor.dtype)
    if address:
        tensor.record_stream(stream.owner)
    elif tensor.numel():
        raise ValueError("it has no memory of its own")
    return Strided(address, tuple(tensor.shape), tensor.stride(), dtype)


def new_torch_tensor(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str, driver: CudaDriver) -> Borrowed:
    """From PyTorch's own allocator, which knows of its streams and of the private memory of its graphs."""
    torch = sys.modules["torch"]
    driver.follow(torch_stream(driver.ordinal))
    tensor = torch.empty_strided(shape, strides, dtype=_torch_dtypes()[dtype], device=_torch_device(driver.ordinal))
    return Borrowed(tensor.data_ptr(), tensor.nbytes, tensor, driver)


def write_back(result: Any, out: Any) -> None:
    """Copies a result into a strided or unaligned `out`, by its own library and on its own stream."""
    if is_torch_tensor(out):
        out.detach().copy_(sys.modules["torch"].from_dlpack(result))
    else:
        out[...] = sys.modules["cupy"].from_dlpack(result)


@cache
def _torch_dtypes() -> dict[str, Any]:
    torch = sys.modules["torch"]
    return {name: getattr(torch, dtype.name) for name, dtype in NUMPY.items()} | {"bool": torch.bool}


@cache
def _names_of_torch() -> dict[Any, str]:
    return {dtype: name for name, dtype in _torch_dtypes().items()}


@cache
def _torch_device(ordinal: int) -> Any:
    return sys.modules["torch"].device("cuda", ordinal)
