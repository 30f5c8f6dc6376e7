"""CUDA's driver API and a CuPy-like library on top of a CPU's OpenCL driver, for machines without a GPU.

Streams are lazy: work runs only once something waits for it. Of a graph's nodes that are ready, the last runs first.
So any missing order gives a wrong result.
"""

import ctypes
import enum
import itertools
import sys
from collections import defaultdict, deque
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pyopencl as cl

import gpu
from gpu.drivers.cuda import dlpack, kernel, loader
from gpu.drivers.cuda.driver import CudaDriver
from gpu.drivers.opencl.compiler import Compiler
from gpu.runtime import devices
from gpu.runtime.tensor import strides_of
from layouts.dtypes import NUMPY, dtype_name

Status = enum.IntEnum(
    "Status", {"CUDA_SUCCESS": 0, "INVALID": 1, "CUDA_ERROR_OUT_OF_MEMORY": 2, "CUDA_ERROR_NOT_READY": 600}
)
OK = (Status.CUDA_SUCCESS,)
FREED = 0xDD


def memory_at(address, nbytes):
    return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)


def sizes_of(launch):
    return [getattr(launch, kind + axis) for kind in ("gridDim", "blockDim") for axis in "XYZ"]


def latest_first(work, predecessors):
    done = []
    while len(done) < len(work):
        done.append(max(n for n in range(len(work)) if n not in done and set(done) >= set(predecessors[n])))
    return [work[n] for n in done]


class Names:
    """Any of the API's enumerations."""

    def __getattr__(self, name):
        return name


class FakeCuda:
    CUresult, CUhostFn, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = Status, int, 1
    CUDA_KERNEL_NODE_PARAMS = CUlaunchConfig = CUgraphEdgeData = SimpleNamespace
    CUgraphDependencyType = SimpleNamespace(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC=1)
    CUevent_flags = CUstream_flags = CUstreamCaptureMode = CUfunction_attribute = CUpointer_attribute = Names()
    CUuserObject_flags = CUuserObjectRetain_flags = CUlaunchAttributeID = Names()
    CUstreamUpdateCaptureDependencies_flags = Names()

    def __init__(self, device, context):
        self.device, self.queue = device, cl.CommandQueue(context)
        self.numbers, self.contexts, self.streams = itertools.count(100), [], defaultdict(deque)
        self.allocations, self.freed, self.captures, self.programs, self.kernels = {}, [], {}, {}, {}
        self.launches, self.graph_launches = [], 0  # the GPU of each launch
        self.started_early = []  # for each launch, and each edge of a graph

    def __getattr__(self, name):
        if name in ("cuInit", "cuEventDestroy", "cuModuleUnload", "cuGraphDestroy", "cuGraphExecDestroy"):
            return lambda _: OK
        raise AttributeError(name)

    def put(self, stream, work):
        if graph := self.captures.get(stream):
            graph.predecessors.append(graph.last)
            graph.last = [len(graph.work)]
        (graph.work if graph else self.streams[stream * (stream > 1)]).append(work)
        return OK

    def drain(self, stream, until=None):
        work = self.streams[stream * (stream > 1)]
        while work and not (until and until.is_done):
            work.popleft()()
        return OK

    @contextmanager
    def capturing(self, stream):
        self.cuCtxSynchronize()
        self.captures[stream] = graph = SimpleNamespace(number=next(self.numbers), work=[], destructors=[])
        graph.predecessors, graph.last = [], []
        try:
            yield graph
        finally:
            del self.captures[stream]
            graph.work = latest_first(graph.work, graph.predecessors)

    def cuDeviceGet(self, ordinal):
        return *OK, ordinal

    def cuDevicePrimaryCtxRetain(self, ordinal):
        return *OK, ordinal + 1

    def cuCtxGetCurrent(self):
        return *OK, self.contexts[-1] if self.contexts else 0

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return OK

    def cuCtxPopCurrent(self):
        return *OK, self.contexts.pop()

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return *OK, mode

    def cuCtxSynchronize(self):
        assert not self.captures
        for stream in sorted(self.streams, reverse=True):
            self.drain(stream)
        return OK

    def cuMemAlloc(self, nbytes, _flags=0):
        memory = np.zeros(nbytes + 256, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 256
        self.allocations[address] = memory
        return *OK, address

    def cuMemFree(self, address):
        self.freed.append(self.allocations.pop(address))
        self.freed[-1].fill(FREED)

    cuMemHostAlloc, cuMemFreeHost = cuMemAlloc, cuMemFree

    def cuPointerGetAttribute(self, _, address):
        return Status.INVALID, None

    def cuMemsetD8Async(self, address, byte, nbytes, stream):
        return self.put(stream, lambda: ctypes.memset(address, byte, nbytes))

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        data = ctypes.string_at(source, nbytes)
        return self.put(stream, lambda: ctypes.memmove(target, data, nbytes))

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        return self.put(stream, lambda: ctypes.memmove(target, source, nbytes))

    def cuStreamCreate(self, _):
        return *OK, next(self.numbers)

    def cuStreamSynchronize(self, stream):
        return self.drain(stream)

    def cuStreamIsCapturing(self, stream):
        return *OK, int(stream in self.captures)

    def cuStreamGetCaptureInfo(self, stream):
        return *OK, 1, self.captures[stream].number, self.captures[stream], self.captures[stream].last

    def cuStreamUpdateCaptureDependencies(self, stream, nodes, *_):
        self.captures[stream].last = nodes
        return OK

    def cuUserObjectCreate(self, pointer, destructor, *_):
        return *OK, lambda: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destructor)(pointer)

    def cuGraphRetainUserObject(self, graph, destructor, *_):
        graph.destructors.append(destructor)
        return OK

    def cuEventCreate(self, _):
        return *OK, SimpleNamespace(is_done=False)

    def cuEventRecord(self, event, stream):
        event.stream = stream
        return self.put(stream, lambda: setattr(event, "is_done", True))

    def cuEventSynchronize(self, event):
        return self.drain(event.stream, event)

    def cuEventQuery(self, event):
        return OK if event.is_done else (Status.CUDA_ERROR_NOT_READY,)

    def cuStreamWaitEvent(self, stream, event, _):
        return self.put(stream, lambda: self.cuEventSynchronize(event))

    def cuModuleLoadData(self, image):
        return *OK, self.programs[image[:-1]]

    def cuModuleGetFunction(self, program, name):
        return *OK, cl.Kernel(program, name.decode())

    def cuFuncGetAttribute(self, attribute, _):
        return *OK, 1024 * ("THREADS" in attribute)

    def cuLaunchKernel(self, function, *rest):
        *sizes, _, stream, parameters, _ = rest
        self.launches.append(self.contexts[-1] - 1)
        self.started_early.append(False)
        return self.put(stream, self.launch_of(function, sizes, parameters))

    def CUlaunchAttribute(self):
        return SimpleNamespace(value=SimpleNamespace())

    def cuLaunchKernelEx(self, launch, function, parameters, extra):
        self.cuLaunchKernel(function, *sizes_of(launch), launch.sharedMemBytes, launch.hStream, parameters, extra)
        self.started_early[-1] = bool(launch.attrs[0].value.programmaticStreamSerializationAllowed)
        return OK

    def cuGraphCreate(self, _):
        self.graph = SimpleNamespace(work=[], predecessors=defaultdict(list))
        return *OK, self.graph

    def cuGraphAddKernelNode(self, graph, before, _, node):
        graph.work.append(None)
        return *self.cuGraphExecKernelNodeSetParams(graph, len(graph.work) - 1, node), len(graph.work) - 1

    def cuGraphAddDependencies(self, graph, sources, targets, edges, _):
        graph.predecessors[targets[0]] += sources
        self.started_early.append(bool(vars(edges[0])))
        return OK

    def cuGraphInstantiate(self, graph, _):
        return *OK, graph

    def cuGraphExecKernelNodeSetParams(self, graph, number, node):
        graph.work[number] = self.launch_of(node.func, sizes_of(node), node.kernelParams)
        return OK

    def cuGraphLaunch(self, graph, stream):
        assert stream not in self.captures
        self.graph_launches += 1
        self.streams[stream].extend(latest_first(graph.work, graph.predecessors))
        return OK

    def launch_of(self, function, sizes, parameters):
        """Takes the arguments as they are now. The PTX would give their sizes; here the kernel object does."""
        pointers, values = (ctypes.c_uint64 * function.num_args).from_address(parameters), self.kernels[parameters]
        arguments = [
            ctypes.string_at(at, len(values[n]) - 1) if n in values else ctypes.c_uint64.from_address(at).value
            for n, at in enumerate(pointers)
        ]

        def run():
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
            given = [
                each
                if isinstance(each, bytes)
                else each and cl.Buffer(self.queue.context, flags, hostbuf=memory_at(each, 16))
                for each in arguments
            ]
            for number, each in enumerate(given):
                function.set_arg(number, each or None)
            items = [groups * size for groups, size in zip(sizes[:3], sizes[3:], strict=True)]
            cl.enqueue_nd_range_kernel(self.queue, function, items, sizes[3:]).wait()

        return run


class FakeCupy:
    def __init__(self, api):
        library = self
        self.api, self.cuda, self.current = api, self, SimpleNamespace(ptr=0)

        class ndarray:
            """A NumPy view stands for the device's memory."""

            def __init__(self, view, ordinal=0, owner=None):
                self.view, self.ordinal, self.owner, self.shape = view, ordinal, owner, view.shape

            def __getitem__(self, index):
                return ndarray(self.view[index], self.ordinal, self)

            def __setitem__(self, index, other):
                api.put(library.current.ptr, lambda: self.view.__setitem__(index, other.view))

            def __dlpack_device__(self):
                return dlpack.CUDA, self.ordinal

            def __dlpack__(self, stream):
                view = self.view
                memory = dlpack.Strided(view.ctypes.data, view.shape, None, dtype_name(view.dtype))
                capsule = dlpack.new_capsule(memory, self.ordinal, self)
                tensor = dlpack._DLTensor.from_address(dlpack._contents(capsule, b"dltensor"))
                # CuPy 14 divides them as unsigned numbers.
                self.strides = (ctypes.c_int64 * view.ndim)(*(each % 2**64 // view.itemsize for each in view.strides))
                tensor.strides = self.strides
                return capsule

            def get(self):
                api.drain(library.current.ptr)
                return self.view.copy()

        self.ndarray = ndarray

    def get_current_stream(self, ordinal):
        return self.current

    @contextmanager
    def on_stream(self, handle):
        self.current, before = SimpleNamespace(ptr=handle), self.current
        yield
        self.current = before

    def array(self, values, ordinal=0):
        """Its values arrive in the order of the current stream."""
        view = memory_at(self.api.cuMemAlloc(values.nbytes)[1], values.nbytes).view(values.dtype).reshape(values.shape)
        array = self.ndarray(view, ordinal)
        self.api.put(self.current.ptr, lambda: np.copyto(view, values))
        return array

    def from_dlpack(self, tensor):
        capsule = tensor.__dlpack__(stream=self.current.ptr or 1)
        address, shape, strides, dtype = dlpack.read_capsule(capsule)
        first = memory_at(address, 8).view(NUMPY[dtype])
        strides = [stride * first.itemsize for stride in strides or strides_of(tensor.layout)]
        return self.ndarray(
            np.lib.stride_tricks.as_strided(first, shape, strides), tensor.__dlpack_device__()[1], capsule
        )


def install(monkeypatch):
    """Two GPUs, both of which are really the CPU's OpenCL device."""
    real = gpu.on("cpu").device.driver
    api = FakeCuda(real.queue.device, real.context)
    make_kernel = kernel.CudaKernel.__init__

    def binary(_, program):
        api.programs[name := b"program %d" % len(api.programs)] = program
        return name

    def recording(self, *arguments):
        make_kernel(self, *arguments)
        api.kernels[self._parameters] = self._values

    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", api)
    monkeypatch.setitem(sys.modules, "cupy", FakeCupy(api))
    loader.cuda.cache_clear()
    monkeypatch.setattr(Compiler, "binary", binary)
    monkeypatch.setattr("gpu.drivers.cuda.driver.Compiler", lambda device: Compiler(device, real.context))
    monkeypatch.setattr(kernel.CudaKernel, "__init__", recording)
    monkeypatch.setattr(devices, "_opened", dict(devices._opened))
    monkeypatch.setattr(devices, "opencl_twin", lambda ordinal: ("twin", ordinal))
    monkeypatch.setattr(devices, "cuda_driver_for", lambda twin: CudaDriver(twin[1], api.device))
    return sys.modules["cupy"]
