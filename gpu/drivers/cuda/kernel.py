"""Kernels with their arguments, and a list of them as one CUDA graph."""

import ctypes
import weakref
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpu.drivers.cuda.context import Context
from gpu.drivers.cuda.early_start import settle
from gpu.drivers.cuda.loader import check, cuda, with_edge_data
from gpu.drivers.cuda.memory import Buffer
from gpu.drivers.interface import Predecessors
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
    def __init__(
        self, module: Module, name: str, groups: tuple[int, ...], group_size: int, has_early_start: bool
    ) -> None:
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
        self.reads_early: Sequence[int] = ()
        self._api, self._has_early_start, self._stream = cuda(), has_early_start, 0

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

    def may_start_early(self) -> bool:
        for position in self.reads_early:
            if (reference := self._buffers.get(position)) and not ((buffer := reference()) and buffer.is_settled):
                return False
        return self._has_early_start

    def launch(self, stream: int, is_captured: bool) -> None:
        function, parameters = self._function, self._parameters
        if starts_early := self.may_start_early():
            if stream != self._stream:
                self._early_launch.hStream = self._stream = stream
            (status,) = self._api.cuLaunchKernelEx(self._early_launch, function, parameters, 0)
        else:
            (status,) = self._api.cuLaunchKernel(function, *self._sizes, self._dynamic_bytes, stream, parameters, 0)
        if status != 0:
            raise _refusal(self, status)
        if not starts_early and not is_captured:
            settle(self._buffers[position]() for position in self.reads_early if position in self._buffers)

    def node_parameters(self) -> Any:
        node = cuda().CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self._function, self._parameters
        return self._sized(node)

    def references(self) -> Iterator[object]:
        """What a launch needs to stay alive."""
        yield self._module
        yield from (reference() for reference in self._buffers.values())

    @cached_property
    def _early_launch(self) -> Any:
        attribute, launch = self._api.CUlaunchAttribute(), self._api.CUlaunchConfig()
        attribute.id = self._api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        launch.attrs, launch.numAttrs, launch.hStream = [attribute], 1, 0
        return self._sized(launch)

    def _sized(self, it: Any) -> Any:
        it.gridDimX, it.gridDimY, it.gridDimZ, it.blockDimX, it.blockDimY, it.blockDimZ = self._sizes
        it.sharedMemBytes = self._dynamic_bytes
        return it


def _refusal(kernel: CudaKernel, status: Any) -> DeviceError:
    """Other statuses tell of earlier work or of the stream, and no other kernel would fare better."""
    message = f"CUDA could not launch {kernel.name}: {status.name}"
    return LaunchError(message, kernel) if status.name in _KERNELS_FAULTS else DeviceError(message)


class KernelGraph:
    """By default a chain. Make and launch it with the context current."""

    def __init__(
        self, context: Context, kernels: Sequence[CudaKernel], predecessors: Predecessors | None = None
    ) -> None:
        self._api = api = cuda()
        graph = check(api.cuGraphCreate(0))
        context.release_with(self, api.cuGraphDestroy, graph)
        self._nodes: dict[CudaKernel, tuple[Any, Any]] = {}
        self._versions = {kernel: kernel.version for kernel in kernels}
        self._starting_early = {kernel for kernel in kernels if kernel.may_start_early()}
        connect, nodes = with_edge_data("cuGraphAddDependencies"), []
        for number, kernel in enumerate(kernels):
            parameters = kernel.node_parameters()
            nodes.append(check(api.cuGraphAddKernelNode(graph, [], 0, parameters)))
            self._nodes[kernel] = nodes[-1], parameters
            for before in predecessors[number] if predecessors else range(max(number - 1, 0), number):
                check(connect(graph, [nodes[before]], nodes[-1:], [_edge(kernel in self._starting_early)], 1))
        self._executable = check(api.cuGraphInstantiate(graph, 0))
        context.release_with(self, api.cuGraphExecDestroy, self._executable)

    def update(self, kernels: Collection[CudaKernel]) -> bool:
        """Takes over these kernels' new arguments, if its edges suit them. Launches under way keep the old ones."""
        for kernel in kernels:
            if kernel.reads_early and kernel in self._starting_early and not kernel.may_start_early():
                return False
            if self._versions[kernel] != kernel.version:
                check(self._api.cuGraphExecKernelNodeSetParams(self._executable, *self._nodes[kernel]))
                self._versions[kernel] = kernel.version
        return True

    def launch(self, stream: int) -> None:
        check(self._api.cuGraphLaunch(self._executable, stream))


def _edge(is_programmatic: bool) -> Any:
    edge = cuda().CUgraphEdgeData()
    if is_programmatic:
        edge.from_port = cuda().CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        edge.type = int(cuda().CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
    return edge
