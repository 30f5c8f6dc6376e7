"""Kernels with their arguments, and a list of them as one CUDA graph."""

import ctypes
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from gpu.drivers.cuda.context import Context
from gpu.drivers.cuda.loader import check, cuda
from gpu.drivers.cuda.memory import Buffer
from gpu.errors import DeviceError, LaunchError

_MOST_ARGUMENTS = 64
_KERNELS_FAULTS = ("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "CUDA_ERROR_INVALID_VALUE")
_Words = ctypes.c_uint64 * _MOST_ARGUMENTS


class Module:
    def __init__(self, context: Context, ptx: bytes, dynamic_bytes: int = 0) -> None:
        """`dynamic_bytes` of local memory go with each launch."""
        self._context, self.dynamic_bytes = context, dynamic_bytes
        with context.entered():
            self._handle = check(cuda().cuModuleLoadData(ptx + b"\0"))
        context.release_with(self, cuda().cuModuleUnload, self._handle)

    def function(self, name: str) -> Any:
        with self._context.entered():
            function = check(cuda().cuModuleGetFunction(self._handle, name.encode()))
            if self.dynamic_bytes:
                limit = cuda().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                check(cuda().cuFuncSetAttribute(function, limit, self.dynamic_bytes))
        return function


class CudaKernel:
    def __init__(self, module: Module, name: str, groups: tuple[int, ...], group_size: int) -> None:
        self.name, self._module, self._function = name, module, module.function(name)
        self._sizes = (*groups, *[1] * (3 - len(groups)), group_size, 1, 1)
        self._dynamic_bytes = module.dynamic_bytes
        self._addresses = _Words()  # of the buffers
        first = ctypes.addressof(self._addresses)
        self._pointers = _Words(*range(first, first + 8 * _MOST_ARGUMENTS, 8))  # to each argument's bytes
        self._parameters = ctypes.addressof(self._pointers)
        self._values: dict[int, Any] = {}
        self._buffers: dict[int, weakref.ref[Buffer]] = {}
        self.version = 0  # counts the changes of its arguments
        self._launch = cuda().cuLaunchKernel

    def set_arg(self, position: int, argument: Any, /) -> None:
        if isinstance(argument, Buffer):
            self._buffers[position] = weakref.ref(argument)
            if self._addresses[position] != argument.int_ptr:
                self.version += 1
                self._addresses[position] = argument.int_ptr
        elif argument is not None:
            data = argument.tobytes() if isinstance(argument, np.generic) else bytes(argument)
            self._values[position] = value = ctypes.create_string_buffer(data)
            self._pointers[position] = ctypes.addressof(value)

    def launch(self, stream: int) -> None:
        (status,) = self._launch(self._function, *self._sizes, self._dynamic_bytes, stream, self._parameters, 0)
        if status != 0:
            raise _refusal(self, status)

    def node_parameters(self) -> Any:
        node = cuda().CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self._function, self._parameters
        node.gridDimX, node.gridDimY, node.gridDimZ, node.blockDimX, node.blockDimY, node.blockDimZ = self._sizes
        node.sharedMemBytes = self._dynamic_bytes
        return node

    def references(self) -> Iterator[object]:
        """What a launch needs to stay alive."""
        yield self._module
        yield from (reference() for reference in self._buffers.values())


def _refusal(kernel: CudaKernel, status: Any) -> DeviceError:
    """Other statuses tell of earlier work or of the stream, and no other kernel would fare better."""
    message = f"CUDA could not launch {kernel.name}: {status.name}"
    return LaunchError(message, kernel) if status.name in _KERNELS_FAULTS else DeviceError(message)


class KernelGraph:
    """Kernels in a chain. Make and launch it with the context current."""

    def __init__(self, context: Context, kernels: Sequence[CudaKernel]) -> None:
        self._api = api = cuda()
        graph = check(api.cuGraphCreate(0))
        context.release_with(self, api.cuGraphDestroy, graph)
        self._nodes: dict[CudaKernel, tuple[Any, Any]] = {}
        self._versions = {kernel: kernel.version for kernel in kernels}
        before: list[Any] = []
        for kernel in kernels:
            parameters = kernel.node_parameters()
            before = [check(api.cuGraphAddKernelNode(graph, before, len(before), parameters))]
            self._nodes[kernel] = before[0], parameters
        self._executable = check(api.cuGraphInstantiate(graph, 0))
        context.release_with(self, api.cuGraphExecDestroy, self._executable)

    def update(self, kernels: Collection[CudaKernel]) -> None:
        """Takes over these kernels' new arguments. Launches that are under way keep the old ones."""
        for kernel in kernels:
            if self._versions[kernel] != kernel.version:
                check(self._api.cuGraphExecKernelNodeSetParams(self._executable, *self._nodes[kernel]))
                self._versions[kernel] = kernel.version

    def launch(self, stream: int) -> None:
        check(self._api.cuGraphLaunch(self._executable, stream))
