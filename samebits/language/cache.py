"""The keys and values of a batch's sequences, which stay on the backend."""

from typing import Any

from gpu import GpuBackend
from gpu.arch import Feature
from gpu.runtime.launch import power_of_two_above
from layouts import ArgumentError, Layout
from opspec import Ops
from opspec.ops.rotate_and_cache import RotateAndCache
from samebits.ir.steps import Value
from samebits.language.weights import Weights
from samebits.runtime.recorder import Recorder
from samebits.runtime.tables import size_text

_FEWEST_COPIED = 256


class Cache:
    """For each layer one tensor [slots, 2 G, capacity, D]: the heads of keys, then those of values."""

    def __init__(self, ops: Ops, weights: Weights, slots: int, capacity: int) -> None:
        self._ops, self._kv_heads, self.slots = ops, weights.config.kv_heads, slots
        self._epsilon = weights.config.epsilon
        layout = _layout(weights, slots, capacity)
        self._layers = [ops.zeros(layout.shape, layout.dtype) for _ in weights.layers]
        self.last_hidden = ops.zeros((slots, weights.config.hidden))  # see `Decoder.fill_cache`

    def append(self, ops: Recorder, layer: int, qkv: Value, *operands: Any) -> tuple[Value, Value, Value]:
        """`rotate_and_cache` on a layer's own memory. Gives the queries, all keys, and all values."""
        tensor = self._layers[layer]
        q, both = ops.call(RotateAndCache, (self._epsilon, True), (qkv, tensor, *operands))
        ops.store(both, tensor)
        return q, ops.view(both, 1, 0, self._kv_heads), ops.view(both, 1, self._kv_heads, 2 * self._kv_heads)

    def fill_slot(self, slot: int, source: "Cache", length: int) -> None:
        """Copies the first `length` tokens from a cache of one sequence, and more so that few plans are needed."""
        rows = min(max(_FEWEST_COPIED, power_of_two_above(length)), self._layers[0].shape[2])
        for tensor, filled in zip(self._layers, source._layers, strict=True):
            self._ops.elementwise("x0", filled.view(2, 0, rows), out=tensor.view(0, slot, slot + 1).view(2, 0, rows))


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
    # Without wgmma, tensor cores read float weights both packed and as they are.
    copies = 2 if device.arch.accumulate and Feature.WGMMA not in device.arch.features else 1
    room = max(device.memory * 7 // 8 - copies * weights.nbytes, 0)  # the rest is for activations and the driver
    return room if device.is_gpu else on_host, device.largest_buffer


def _layout(weights: Weights, slots: int, capacity: int) -> Layout:
    return Layout((slots, 2 * weights.config.kv_heads, capacity, weights.config.head_size), weights.dtype)
