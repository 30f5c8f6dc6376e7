"""The CUDA driver's host side, against a fake of CUDA. test_cuda_torch.py runs on the real one."""

import gc
import threading
import weakref

import numpy as np
import pytest

import gpu
import refimpl
import samebits
from gpu.drivers.cuda.order import Order
from gpu.drivers.ptx import for_cuda
from gpu.runtime import devices
from layouts import ArgumentError, ArgumentTypeError

X = np.random.default_rng(0).standard_normal((2, 8, 4, 4), np.float32)
A, B = 10, 11  # streams


def two_steps():
    graph = samebits.Graph()
    x = graph.input("x", ("batch", 8, 4, 4))
    graph.output("y", graph.softmax(graph.softmax(x)))
    return graph


def twice(x):
    return refimpl.softmax(refimpl.softmax(x))


def test_opencls_grid_registers_become_cudas():
    assert for_cuda(b"mov %r1, %envreg3; mov %r2, %envreg7;") == b"mov %r1, 0; mov %r2, %nctaid.y;"
    assert for_cuda(b".target sm_90, texmode_independent") == b".target sm_90a, texmode_independent"
    with pytest.raises(gpu.DeviceError, match="%envreg12"):
        for_cuda(b"mov %r1, %envreg12;")


@pytest.mark.parametrize("fault", ["two dimensions", "changed arguments"])
def test_a_fault_of_cudas_fails_the_self_test(cupy, monkeypatch, fault):
    launch_of = cupy.api.launch_of
    if fault == "two dimensions":
        monkeypatch.setattr(cupy.api, "launch_of", lambda f, sizes, p: launch_of(f, [sizes[0], 1, *sizes[2:]], p))
    else:
        monkeypatch.setattr("gpu.drivers.cuda.kernel.KernelGraph.update", lambda self, kernels: True)
    monkeypatch.setattr(devices, "_opened", {})
    with pytest.raises(gpu.DeviceError, match=fault):
        gpu.on("cuda:0")


def test_dropped_memory_does_not_spoil_a_capture(cupy):
    driver = gpu.on("cuda:0").device.driver
    buffers = [driver.allocate_unpooled(1 << 20) for _ in range(3)]
    addresses = {buffer.int_ptr for buffer in buffers}
    with cupy.on_stream(A), cupy.api.capturing(A), driver.uncaptured():
        buffers.pop()
    with cupy.api.capturing(A):  # the other thread has a current stream of its own
        thread = threading.Thread(target=buffers.pop)
        thread.start()
        thread.join()
    assert addresses <= set(cupy.api.allocations)
    buffers.pop()
    assert not addresses & set(cupy.api.allocations)


def test_a_buffer_in_a_reference_cycle_returns_to_the_pool_unfreed(cupy):
    driver = gpu.on("cuda:0").device.driver
    cycle = [driver.allocate(3 << 20)]
    cycle.append(cycle)
    address = cycle[0].int_ptr
    del cycle
    gc.collect()
    driver.finish()
    assert driver.allocate(3 << 20).int_ptr == address
    assert address in cupy.api.allocations
    driver.pool.free_held()
    driver.finish()
    assert address not in cupy.api.allocations


def test_a_first_call_leaves_its_result_to_no_garbage_collector(cupy):
    x = gpu.to_device(np.zeros((2, 32, 8, 8, 8), np.float16), "cuda:0")
    gc.disable()
    try:
        buffer = weakref.ref(gpu.reorder(x, "b_fs_zyx_fsv16").buffer)
        assert buffer() is None
    finally:
        gc.enable()


def test_arrays_come_and_go_without_a_copy(cupy):
    x = cupy.array(X)
    assert gpu.to_device(x).buffer.int_ptr == x.view.ctypes.data
    result = gpu.softmax(x)
    shared = cupy.from_dlpack(result)
    assert shared.view.ctypes.data == result.buffer.int_ptr
    del result
    gpu.reorder(x)  # must not get the memory that is still shared
    assert shared.get().tobytes() == refimpl.softmax(X).tobytes()


def test_channels_last_is_a_format(cupy):
    x = cupy.array(X.transpose(0, 2, 3, 1).copy())
    tensor = gpu.to_device(cupy.ndarray(x.view.transpose(0, 3, 1, 2)))
    assert (tensor.format, tensor.buffer.int_ptr) == ("byxf", x.view.ctypes.data)
    assert np.array_equal(tensor, X)
    assert np.array_equal(cupy.from_dlpack(tensor.view(1, 2, 5)).get(), X[:, 2:5])


@pytest.mark.parametrize("index", [np.s_[:, 1:, ::2], np.s_[::-1, :, :, ::-1], np.s_[0, 0, 0, 1:], np.s_[:0]])
def test_any_view_works_as_an_input_and_as_out(cupy, index):
    assert np.array_equal(gpu.reorder(cupy.array(X)[index]), X[index])
    target, expected = cupy.array(np.zeros_like(X)), np.zeros_like(X)
    expected[index] = X[index]
    gpu.reorder(X[index], out=target[index])
    assert np.array_equal(target.get(), expected)


def test_bad_arrays_are_refused(cupy):
    x = cupy.array(X.reshape(-1))
    with pytest.raises(ArgumentError, match="overlaps"):
        gpu.reorder(x[:8], out=x[4:12])
    with pytest.raises(ArgumentError, match="broadcast"):
        gpu.reorder(x[8:12], out=cupy.ndarray(np.lib.stride_tricks.as_strided(x.view, (4,), (0,))))
    with pytest.raises(ArgumentTypeError, match="host memory"):
        refimpl.reorder(x)
    with pytest.raises(BufferError, match="reorder the tensor"):
        cupy.from_dlpack(gpu.reorder(cupy.array(X), "b_fs_yx_fsv16"))
    with pytest.raises(BufferError, match="OpenCL"):
        cupy.from_dlpack(gpu.to_device(X, "cpu"))


def test_an_arrays_index_picks_the_gpu(cupy):
    model = samebits.load(two_steps(), "gpu")
    for ordinal in (1, 0):
        gpu.on(f"cuda:{ordinal}")
        cupy.api.launches.clear()
        x = cupy.array(X, ordinal)
        results = gpu.softmax(gpu.softmax(x)), model.run(x)["y"]
        assert set(cupy.api.launches) == {ordinal}
        assert all(y.__dlpack_device__() == (2, ordinal) and y.raw().tobytes() == twice(X).tobytes() for y in results)
    with pytest.raises(ArgumentError, match="is on cuda:1, but the work is on"):
        gpu.elementwise("x0 + x1", cupy.array(X, 0), cupy.array(X, 1))


def test_the_driver_can_be_turned_off(cupy, monkeypatch):
    monkeypatch.setattr("gpu.runtime.devices._opened", {})
    monkeypatch.setenv("SAMEBITS_DRIVER", "opencl")
    with pytest.raises(gpu.DeviceError, match="SAMEBITS_DRIVER=opencl turns off"):
        gpu.reorder(cupy.array(X))


@pytest.mark.parametrize("is_ordered", [True, False])
def test_work_stays_in_order_across_streams(cupy, monkeypatch, is_ordered):
    if not is_ordered:
        monkeypatch.setattr(Order, "precede", lambda self, stream: None)
    values = X + is_ordered + 5
    values[..., 0] += is_ordered + 1
    with cupy.on_stream(A):
        first = gpu.softmax(cupy.array(values))
    with cupy.on_stream(B):
        second = cupy.from_dlpack(gpu.softmax(first)).get()
    assert (second.tobytes() == twice(values).tobytes()) == is_ordered


def test_an_input_lives_until_its_kernel_has_run(cupy):
    x = cupy.array(X)
    alive, result = weakref.ref(x), gpu.softmax(x)
    del x
    gpu.softmax(result)
    assert alive() is not None
    result.raw()
    gpu.softmax(result)
    assert alive() is None


def test_a_repeat_run_is_one_graph_and_outputs_stay_the_callers(cupy):
    model, inputs = samebits.load(two_steps(), gpu.on("cuda:0")), [X, X * 2, X[:1], X * 3, X[:1] * 2]
    before = cupy.api.graph_launches
    results = [model.run(cupy.array(x))["y"] for x in inputs]
    assert cupy.api.graph_launches - before == 3
    model.pool.release()
    results.append(model.run(X)["y"])
    for x, y in zip([*inputs, X], results, strict=True):
        assert np.asarray(y).tobytes() == twice(x).tobytes()


def test_a_callers_graph_keeps_what_it_needs_for_as_long_as_it_lives(cupy):
    ops, x, y = gpu.on("cuda:0"), cupy.array(X), cupy.array(np.zeros_like(X))
    model = samebits.load(two_steps(), ops)
    with cupy.on_stream(A), cupy.api.capturing(A) as graph:
        ops.elementwise("x0 + x1", model.run(x)["y"], X, out=y)
        with pytest.raises(gpu.DeviceError, match="being captured"):
            ops.to_device(x).raw()
    assert not y.get().any()
    del model
    gc.collect()
    ops.synchronize()
    held = len(cupy.api.allocations)
    x.view[...] = X * 2
    for work in graph.work:
        work()
    assert y.get().tobytes() == (twice(X * 2) + X).tobytes()
    for destructor in graph.destructors:
        destructor()
    ops.synchronize()
    assert len(cupy.api.allocations) < held


def test_large_transfers_go_on_after_python_has_closed_its_thread_pools(cupy):
    driver, data = gpu.on("cuda:0").device.driver, np.random.default_rng(0).integers(0, 256, 5 << 20, np.uint8)
    driver._staging._threads.shutdown()
    assert np.array_equal(driver.download(driver.upload(data), data.size), data)
    del driver._staging


@pytest.mark.parametrize(("count", "kernels"), [(4, 1), (1024, 1), (6, 0), (1028, 0)])
def test_a_few_words_reach_the_host_by_a_kernel(cupy, count, kernels):
    ops, data = gpu.on("cuda:0"), np.random.default_rng(0).integers(0, 256, count, np.uint8)
    tensor, pinned = ops.to_device(data), ops.device.driver.allocate_pinned(count + 4)
    before = len(cupy.api.launches)
    ops.device.driver.start_small_read(pinned[:count], tensor.buffer).wait()
    assert pinned.tolist() == [*data, 0, 0, 0, 0]
    assert len(cupy.api.launches) - before == kernels
