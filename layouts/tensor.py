"""Tensors: a layout and the buffer that it describes."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from layouts.arguments import Pairs, PairsLike
from layouts.dtypes import NUMPY, Array, dtype_name
from layouts.errors import ArgumentError, ArgumentTypeError
from layouts.formats import PLAIN
from layouts.host_arrays import host_array, refuse_masked
from layouts.layout import Layout, too_large
from layouts.placement import read_logical, write_logical


class BaseTensor:
    """What host and device tensors share. It is no ABC, since each call makes many isinstance checks against it."""

    __slots__ = ("buffer", "layout", "packed")

    layout: Layout
    buffer: Any
    packed: dict[Any, Any] | None  # a prepared tensor never changes, and keeps here the forms that kernels make of it

    @abstractmethod
    def raw(self) -> Array:
        """The flat physical buffer, with its padding and tail lanes, as a host array."""

    @abstractmethod
    def with_layout(self, layout: Layout) -> Self:
        """The same memory, read through another layout."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> str:
        return self.layout.dtype

    @property
    def format(self) -> str:
        return self.layout.format

    @property
    def padding(self) -> Pairs:
        return self.layout.padding

    def view(self, axis: int, start: int, stop: int) -> Self:
        """A part of this tensor that shares its memory, usable as an input or as `out=`."""
        return alias(self, self.layout.view(axis, start, stop))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.layout.is_dense:
            return np.array(self.raw().reshape(self.shape), dtype=dtype, copy=copy)
        if copy is False:
            raise ArgumentError(f"a tensor of {self.layout} cannot become an array without a copy")
        return np.asarray(read_logical(self.layout, self.raw()), dtype=dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.layout}>"


AnyTensor = TypeVar("AnyTensor", bound=BaseTensor)


def alias(tensor: AnyTensor, layout: Layout) -> AnyTensor:
    """`with_layout`, but a prepared tensor stays read-only: a write would leave its packed forms stale."""
    other = tensor.with_layout(layout)
    if tensor.packed is not None:
        other.packed = {}
    return other


class Tensor(BaseTensor):
    """A tensor in host memory. `Tensor(layout, buffer)` wraps a flat physical buffer without copying it."""

    __slots__ = ()

    buffer: Array

    def __init__(self, layout: Layout, buffer: Array) -> None:
        if not isinstance(layout, Layout) or not isinstance(buffer, np.ndarray):
            raise ArgumentTypeError(
                "Tensor takes a Layout and a NumPy buffer; for logical values use Tensor.from_array"
            )
        if buffer.dtype != NUMPY[layout.dtype]:
            raise ArgumentTypeError(f"buffer is {buffer.dtype} but the layout is {layout}; view it as that dtype")
        if buffer.size != layout.size:
            raise ArgumentError(f"buffer has {buffer.size} elements but {layout} needs {layout.size}")
        if not (buffer.flags.c_contiguous and buffer.flags.aligned):
            raise ArgumentError("buffer must be contiguous and aligned; pass a copy of it")
        refuse_masked(buffer, "buffer")
        self.layout, self.buffer, self.packed = layout, np.asarray(buffer).reshape(-1), None

    @classmethod
    def allocate(cls, layout: Layout) -> "Tensor":
        """Zeros in the declared padding, and anything elsewhere. It skips the checks that a given buffer needs."""
        tensor = cls.__new__(cls)
        tensor.buffer = (np.zeros if layout.is_padded else np.empty)(layout.size, NUMPY[layout.dtype])
        tensor.layout, tensor.packed = layout, None
        return tensor

    @classmethod
    def over(cls, layout: Layout, memory: Array) -> "Tensor":
        """The start of a contiguous, aligned array of any dtype, read through the layout."""
        tensor = cls.__new__(cls)
        tensor.layout, tensor.buffer, tensor.packed = layout, np.ndarray(layout.size, NUMPY[layout.dtype], memory), None
        return tensor

    @classmethod
    def zeros(
        cls, shape: Sequence[int], dtype: Any = "f32", format: str = PLAIN, padding: PairsLike | None = None
    ) -> "Tensor":
        layout = Layout(shape, dtype, format, padding)
        try:
            return cls(layout, np.zeros(layout.size, NUMPY[layout.dtype]))
        except MemoryError:
            raise too_large(layout) from None

    @classmethod
    def from_array(cls, values: Any, format: str = PLAIN, padding: PairsLike | None = None) -> "Tensor":
        """A copy of logical values in that format, with zeros in the padding."""
        array = host_array(values, "values")
        tensor = cls.zeros(array.shape, dtype_name(array.dtype, "values"), format, padding)
        write_logical(tensor.layout, tensor.buffer, array.astype(tensor.buffer.dtype, copy=False))
        return tensor

    def raw(self) -> Array:
        return self.buffer

    def with_layout(self, layout: Layout) -> Self:
        return type(self)(layout, self.buffer.view(NUMPY[layout.dtype]))
