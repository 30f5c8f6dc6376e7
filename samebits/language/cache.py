"""The keys and values of a batch's sequences, which stay on the backend."""

from gpu import GpuBackend
from layouts import ArgumentError, Layout
from opspec import Ops
from samebits.ir.steps import Value
from samebits.language.weights import Weights
from samebits.runtime.recorder import Recorder
from samebits.runtime.tables import size_text


class Cache:
    """For each layer one tensor [slots, 2 G, capacity, D]: the heads of keys, then those of values."""

    def __init__(self, ops: Ops, weights: Weights, slots: int, capacity: int) -> None:
        self._ops, self._kv_heads, self.slots = ops, weights.config.kv_heads, slots
        layout = _layout(weights, slots, capacity)
        self._layers = [ops.zeros(layout.shape, layout.dtype) for _ in weights.layers]

    def append(self, ops: Recorder, layer: int, new: Value, starts: Value, counts: Value) -> tuple[Value, Value]:
        """Puts the first `counts` positions of `new` [slots, 2 G, T, D] at `starts`. Gives all keys, and all values."""
        tensor = self._layers[layer]
        chosen = "t = i2 - x2; where((t >= 0) & (t < x3), x1[i0, i1, t, i3], x0)"
        both = ops.elementwise(chosen, tensor, new, starts, counts, dtype=tensor.dtype)
        ops.store(both, tensor)
        return ops.view(both, 1, 0, self._kv_heads), ops.view(both, 1, self._kv_heads, 2 * self._kv_heads)

    def fill_slot(self, slot: int, source: "Cache") -> None:
        """Copies a cache of one sequence."""
        for tensor, filled in zip(self._layers, source._layers, strict=True):
            self._ops.elementwise("x0", filled, out=tensor.view(0, slot, slot + 1))


def slots_that_fit(ops: Ops, weights: Weights, wanted: int, capacity: int) -> int:
    """Several sequences take at most half of the room, with one more cache in which each is prefilled."""
    layer = _layout(weights, 1, capacity).nbytes
    each, (room, largest_buffer) = layer * len(weights.layers), _room(ops, weights)
    if each > room or layer > largest_buffer:
        raise ArgumentError(
            f"a cache for {capacity} tokens takes {size_text(each)}, and {size_text(layer)} for each layer, but there "
            f"is room for {size_text(room)}, in buffers of {size_text(largest_buffer)}; ask for fewer tokens"
        )
    return max(1, min(wanted, room // 2 // each - 1, largest_buffer // layer))


def _room(ops: Ops, weights: Weights) -> tuple[int, int]:
    import psutil

    on_host = psutil.virtual_memory().available
    if not isinstance(ops, GpuBackend):
        return on_host, on_host
    device = ops.device.driver.description
    room = max(device.memory - 2 * weights.nbytes, 0)  # kernels keep a packed copy of the weights
    return room if device.is_gpu else on_host, device.largest_buffer


def _layout(weights: Weights, slots: int, capacity: int) -> Layout:
    return Layout((slots, 2 * weights.config.kv_heads, capacity, weights.config.head_size), weights.dtype)
