"""Buffers in a GPU's memory, and the pool that recycles ours."""

from collections import defaultdict, deque
from functools import lru_cache
from typing import Any

from gpu.drivers.cuda.context import Context, taken_from
from gpu.drivers.cuda.loader import check, cuda

_SMALLEST = 512
_MOST_SET_ASIDE_BYTES = 1 << 28
_MOST_SET_ASIDE = 256


class Buffer:
    __slots__ = ("__weakref__", "int_ptr", "is_settled", "owner", "size")

    def __init__(self, address: int, size: int, owner: Any = None) -> None:
        self.int_ptr, self.size, self.owner = address, size, owner
        self.is_settled: bool | None = None  # None unless it is frozen; see early_start.py


def new_buffer(context: Context, size: int) -> Buffer:
    """Fresh memory, which no work uses yet. Raises MemoryError if the GPU has too little."""
    api = cuda()
    with context.entered():
        result = api.cuMemAlloc(size)
    if result[0] == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("it is out of memory")
    buffer = Buffer(int(check(result)), size)
    context.release_with(buffer, api.cuMemFree, buffer.int_ptr, size)
    return buffer


class PooledBuffer(Buffer):
    """Its `owner` is the fresh buffer that the pool gets back."""

    __slots__ = ("home",)

    def __init__(self, block: Buffer, home: deque[Buffer]) -> None:
        self.home, self.int_ptr, self.size, self.owner = home, block.int_ptr, block.size, block
        self.is_settled = None

    def __del__(self) -> None:
        self.home.append(self.owner)


@lru_cache(maxsize=1024)
def _block_size(nbytes: int) -> int:
    step = 1 << max(nbytes.bit_length() - 4, 0)  # sizes round up by an eighth at most
    return max(-(-nbytes // step) * step, _SMALLEST)


class Pool:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._free: dict[int, deque[Buffer]] = defaultdict(deque)
        self._set_aside: deque[Buffer] = deque()
        # A block that only garbage in a cycle refers to would be freed, and then come back through `__del__`.
        self._blocks: set[Buffer] = set()
        self.managed_bytes = 0

    @property
    def active_bytes(self) -> int:
        return self.managed_bytes - sum(size * len(blocks) for size, blocks in list(self._free.items()))

    def allocate(self, nbytes: int) -> Buffer:
        free = self._free[size := _block_size(nbytes)]
        try:
            return PooledBuffer(free.pop(), free)
        except IndexError:
            if self._has_much_set_aside() and self._context.can_wait():
                self.synchronize()
                return self.allocate(nbytes)
        block = new_buffer(self._context, size)
        self._blocks.add(block)
        self.managed_bytes += size
        return PooledBuffer(block, free)

    def lend(self, buffer: Buffer) -> None:
        """Another library may use this buffer on any stream, so it is recycled only after the whole GPU was idle."""
        if isinstance(buffer, PooledBuffer):
            buffer.home = self._set_aside

    def synchronize(self) -> None:
        returned = taken_from(self._set_aside)
        self._context.synchronize()
        for block in returned:
            self._free[block.size].append(block)

    def free_held(self) -> None:
        for size, free in list(self._free.items()):
            blocks = taken_from(free)
            self.managed_bytes -= size * len(blocks)
            self._blocks.difference_update(blocks)

    def _has_much_set_aside(self) -> bool:
        blocks = list(self._set_aside)
        return len(blocks) >= _MOST_SET_ASIDE or sum(block.size for block in blocks) >= _MOST_SET_ASIDE_BYTES
