"""Compares a device's vendor instructions with recorded bits, and takes from its traits whatever fails."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpu.arch import DotProduct, Feature
from gpu.drivers.interface import Driver
from gpu.errors import LaunchError
from gpu.runtime.launch import Launch, Program, Traits
from gpu.runtime.programs import Programs
from layouts.dtypes import Array

_ITEMS, _RESULTS = 128, 8
_ROWS, _COLUMNS, _STEPS = 64, 8, 4  # as in probes.cl
_FRACTION_BITS = {"f16": 10, "bf16": 7}

# The start of the SHA-256 of each probe's results. tests/gpu/test_probes.py holds them to the reference.
RECORDED = {
    "dot_product u8": "c794850e565ee80f9869fd96b173dedd",
    "cache_hints u8": "13f55f948932a7b5fd43b1c9248ec0ba",
    "local_memory u8": "f48884eeed0cdaf2cb4f9ad0b71e7402",
    "reciprocal u8": "556ed49641b33e82e395b82e086885aa",
    "tensor_cores u8": "7f3b059cbc828bb0868818c4d9d0735b",
    "tensor_cores f16": "5b72010829d019e777a102969d6d0d2d",
    "tensor_cores bf16": "dd40051cf43d76656169d27ea778653c",
}


class Probe(NamedTuple):
    name: str
    kernel: str
    dtype: str  # of its operands
    defines: dict[str, Any]
    without: Callable[[Traits], Traits]  # what is left of a device that fails it

    @property
    def launch(self) -> Launch:
        return Launch(Program.of("probes.cl", self.defines), self.kernel, 1, (), _ITEMS)

    def emulated(self) -> "Probe":
        """The same probe of the portable bodies."""
        return self._replace(defines=self.defines | {"PTX": 0, "WGMMA": 0, "DP4A": DotProduct.PLAIN, "IS_GPU": False})


def probes_for(traits: Traits) -> list[Probe]:
    """One for each thing that the traits promise beyond OpenCL C 1.2."""
    arch, probes = traits.arch, []

    def add(name: str, kernel: str, dtype: str, without: Callable[[Traits], Traits], **defines: Any) -> None:
        probes.append(Probe(name, kernel, dtype, defines, without))

    def add_product(instruction: str, dtype: str, without: Callable[[Traits], Traits]) -> None:
        operands = {"MMA_A": dtype.upper(), "MMA_B": "I8" if dtype == "u8" else dtype.upper()}
        name, is_wgmma = f"{instruction} on {'bytes' if dtype == 'u8' else dtype}", instruction == "wgmma"
        add(name, "tensor_cores", dtype, without, PTX=arch.ptx, WGMMA=is_wgmma, **operands)

    if traits.dot_product:
        add("the dot product of bytes", "dot_product", "u8", _without_dot_product, DP4A=traits.dot_product)
    if arch.local_memory:
        name, words = f"{arch.local_memory // 1024} KB of local memory", arch.local_memory // 4
        add(name, "local_memory", "u8", _without_field("local_memory"), PTX=arch.ptx, TILE_WORDS=words - 256)
    if Feature.CACHE_HINTS in arch.features:
        add("cache hints", "cache_hints", "u8", _without_features(Feature.CACHE_HINTS), PTX=arch.ptx)
    if arch.features:
        add("the estimate of a reciprocal", "reciprocal", "u8", _without_features(*Feature), PTX=arch.ptx)
    floats = tuple(_FRACTION_BITS) if arch.accumulate else ()
    if Feature.MMA in arch.features:
        add_product("mma.sync", "u8", _without_features(Feature.MMA, Feature.WGMMA))
        for dtype in floats:
            add_product("mma.sync", dtype, _without_field("accumulate"))
    for dtype in ("u8", *floats) if Feature.WGMMA in arch.features else ():
        add_product("wgmma", dtype, _without_features(Feature.WGMMA))
    return probes


def fault_of(probe: Probe, driver: Driver, programs: Programs) -> str:
    """Empty if the device gives the recorded bits. Raises DeviceError if the probe cannot be built or given memory."""
    try:
        results = results_of(probe, driver, programs)
    except LaunchError as error:
        return str(error)
    is_right = hashlib.sha256(results.tobytes()).hexdigest().startswith(RECORDED[f"{probe.kernel} {probe.dtype}"])
    return "" if is_right else "its results differ from the recorded bits"


def results_of(probe: Probe, driver: Driver, programs: Programs) -> Array:
    kernel, results = programs.kernel(probe.launch), np.zeros((_ITEMS, _RESULTS), np.uint32)
    buffers = [driver.upload(array) for array in (operands_of(probe.dtype), results)]
    for position, buffer in enumerate(buffers):
        kernel.set_arg(position, buffer)
    driver.submit([kernel])
    return driver.download(buffers[1], results.nbytes).view(np.uint32).reshape(results.shape)


def operands_of(dtype: str) -> Array:
    """Both factors, as the bytes of core matrices: [step, eight rows, half of the step, row, 16 bytes]."""
    tiles = (each.view(np.uint8).reshape(-1, 8, _STEPS, 2, 16).transpose(2, 0, 3, 1, 4) for each in factors_of(dtype))
    return np.concatenate([each.reshape(-1) for each in tiles])


def factors_of(dtype: str) -> tuple[Array, Array]:
    """The bits of a [64, k] and b [8, k]. Floats differ enough in size that every sum depends on how it is rounded."""
    random = np.random.RandomState(0)
    if dtype == "u8":
        codes = random.randint(256, size=(_ROWS + _COLUMNS, 32 * _STEPS)).astype(np.uint8)
        return codes[:_ROWS], codes[_ROWS:]
    fraction, shape = _FRACTION_BITS[dtype], (_ROWS + _COLUMNS, 16 * _STEPS)
    one = 0x3FFF >> fraction  # its exponent field
    exponents = one + random.randint(-5, 6, shape)
    exponents[48:56] = random.randint(3, size=(8, shape[1]))  # subnormals, and the least normal numbers
    bits = random.randint(2, size=shape) << 15 | exponents << fraction | random.randint(1 << fraction, size=shape)
    bits[56:60, 1:] = 0
    bits[60, 20] = bits[61, 20] = bits[61, 40] = (2 * one + 1) << fraction  # infinity
    bits[62, 30] = 0x7FFF
    return bits[:_ROWS].astype(np.uint16), bits[_ROWS:].astype(np.uint16)


def _without_dot_product(traits: Traits) -> Traits:
    return traits._replace(dot_product=DotProduct.PLAIN)


def _without_field(field: str) -> Callable[[Traits], Traits]:
    nothing: dict[str, Any] = {field: None}
    return lambda traits: traits._replace(arch=replace(traits.arch, **nothing))


def _without_features(*lost: Feature) -> Callable[[Traits], Traits]:
    return lambda traits: traits._replace(arch=replace(traits.arch, features=traits.arch.features.difference(lost)))
