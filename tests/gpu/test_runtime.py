"""The OpenCL runtime, and the environments that either backend can find itself in."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import gpu
import gpu.runtime.programs
import refimpl
from gpu.arch import nvidia
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.drivers.staging import Staging
from gpu.drivers.streaming_copy import StreamingCopy
from gpu.runtime.device import Device
from gpu.runtime.launch import Launch, Program
from gpu.runtime.selftest import run_checks
from layouts import ArgumentError

X = np.arange(64, dtype=np.float32).reshape(1, 4, 4, 4)


def python(code, **environment):
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=root, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def new_queue(**options):
    return cl.CommandQueue(gpu.backend.device.driver.context, **options)


WITHOUT_A_DEVICE = """
import gpu, samebits
print(samebits.backend().name, samebits.backend().reorder([1, 2]))
try:
    gpu.reorder([1, 2])
except gpu.DeviceError as error:
    print(error)
"""


def test_without_pyopencl():
    output = python("import sys; sys.modules['pyopencl'] = None" + WITHOUT_A_DEVICE)
    assert "cpu [1 2]" in output
    assert "pip install pyopencl" in output


def test_without_a_device():
    output = python("import pyopencl; pyopencl.get_platforms = list" + WITHOUT_A_DEVICE)
    assert "cpu [1 2]" in output
    assert "samebits[pocl]" in output


def test_pyopencl_ctx_is_honoured():
    assert "PYOPENCL_CTX=nothing names no device" in python(WITHOUT_A_DEVICE, PYOPENCL_CTX="nothing")
    assert "[1 2]" in python("import gpu; print(gpu.reorder([1, 2]))", PYOPENCL_CTX="0:0")


def test_inexact_build_options_are_refused():
    assert "-cl-fast-relaxed-math" in python(WITHOUT_A_DEVICE, PYOPENCL_BUILD_OPTIONS="-cl-fast-relaxed-math")


def test_verbose_shows_each_launch():
    assert "transform_runs" in python("import gpu; gpu.reorder([1, 2])", SAMEBITS_VERBOSE="1")


def test_a_forked_child_gets_an_error_and_a_working_reference():
    code = """
import os, numpy as np, gpu, refimpl
x = np.ones(1 << 20, np.float32)
on_device = gpu.reorder(gpu.to_device(x)); refimpl.reorder(x)
if os.fork() == 0:
    print(refimpl.reorder(x).sum(), flush=True)
    try:
        on_device.raw()
    except gpu.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    output = python(code)
    assert "1.048576e+06" in output
    assert "spawn" in output


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    code = "from refimpl.arithmetic.scalars import to_bf16, f32; print(to_bf16(f32(1)))"
    assert python(code, SAMEBITS_CACHE=str(tmp_path)) == "16256\n"
    (stored,) = (tmp_path / "numba").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert python(code, SAMEBITS_CACHE=str(tmp_path)) == "16256\n"
    assert python(code, SAMEBITS_CACHE=str(stored)) == "16256\n"


def test_f16_without_hardware_conversions():
    code = """
import numpy as np, refimpl
halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
near = np.int32([0, 0xFFF, 0x1000, 0x1001, 0x4000, -1])
floats = (halves.astype(np.float32).view(np.int32)[:, None] + near).view(np.float32)
with np.errstate(all="ignore"):
    for x, dtype in ((halves, np.float32), (floats, np.float16)):
        ours, theirs = refimpl.reorder(x, dtype=dtype), x.astype(dtype)
        assert ours[x == x].tobytes() == theirs[x == x].tobytes() and np.isnan(ours[x != x]).all()
"""
    python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


@pytest.mark.parametrize(
    ("correct", "faulty", "message"),
    [
        ("own[0] = a;", "", "wrote nothing"),
        ("tiny * b;", "0.0f;", "flushes f32 subnormals"),
        ("a * b + minus_product", "fma(a, b, minus_product)", "fuses"),
    ],
)
def test_a_faulty_device_is_refused_with_the_reason(monkeypatch, correct, faulty, message):
    source_of = gpu.runtime.programs.source_of
    monkeypatch.setattr(gpu.runtime.programs, "source_of", lambda program: source_of(program).replace(correct, faulty))
    with pytest.raises(gpu.DeviceError, match=message):
        Device(OpenclDriver(new_queue()))


def test_our_own_division_stands_in_for_an_inexact_one(monkeypatch):
    source_of = gpu.runtime.programs.source_of
    inexact = {"return a / b;": "return a * (1.0f / b);", "(float)top / (float)bottom": "1.0000003f * top / bottom"}

    def on_an_inexact_device(program):
        source = source_of(program)
        for exact, replacement in inexact.items():
            source = source.replace(exact, replacement)
        return source

    monkeypatch.setattr(gpu.runtime.programs, "source_of", on_an_inexact_device)
    device = Device(OpenclDriver(new_queue()))
    assert device.programs.own_division

    operands = np.frombuffer(np.random.default_rng(0).bytes(16 << 20), np.float32).reshape(-1, 4).copy()
    special = np.float32([0, -0.0, 1, 2, 3, -1, np.inf, np.nan, 1e-45, 4e-45, 2**-126, 3.4e38])
    operands[: special.size**2, :2] = np.stack(np.meshgrid(special, special), -1).reshape(-1, 2)
    ours = run_checks(device.driver, device.programs, operands)[:, 4:6]
    with np.errstate(all="ignore"):
        exact = np.stack([operands[:, 0] / operands[:, 1], np.sqrt(operands[:, 0])], axis=1)
    assert np.array_equal(np.isnan(ours), np.isnan(exact))
    assert ours[exact == exact].tobytes() == exact[exact == exact].tobytes()

    x = np.random.default_rng(1).standard_normal((5, 1001), np.float32)
    assert gpu.on(device).mvn(x, 1).tobytes() == refimpl.mvn(x, 1).tobytes()


def test_pyopencl_arrays_run_on_their_own_queue():
    queue = new_queue()
    array = cl.array.to_device(queue, X.reshape(-1))
    result = gpu.reorder(array[3:10])
    assert result.device.driver.queue == queue
    assert np.asarray(result).tolist() == list(range(3, 10))
    gpu.reorder(array[:4], out=array[61 - 4 : 61])
    assert array.get()[56:62].tolist() == [56, 0, 1, 2, 3, 61]
    with pytest.raises(ArgumentError, match="overlaps"):
        gpu.reorder(array[:4], out=array[3:7])
    with pytest.raises(ArgumentError, match="different devices or queues"):
        gpu.reorder(result, out=gpu.zeros((7,)))


def test_prepare_and_moe_follow_an_array_to_its_context():
    queue = cl.CommandQueue(cl.Context([gpu.list_devices()[0]]))
    x, router, gate_up, down = (np.full(shape, 0.5, np.float32) for shape in ((3, 8), (2, 8), (2, 16, 8), (2, 8, 8)))
    array = cl.array.to_device(queue, x)
    assert gpu.prepare(array).device.driver.queue == queue
    result = gpu.moe(array, router, gate_up, down, top_k=1)
    assert result.device.driver.queue == queue
    assert np.array_equal(result, refimpl.moe(x, router, gate_up, down, top_k=1))


def test_a_variant_can_be_forced():
    with gpu.trace() as plans:
        assert np.array_equal(gpu.on(variants={"reorder": "general"}).reorder(X), X)
        gpu.reorder(X, "byxf")
    assert [plan.variant for plan in plans] == ["general", "to_packs"]
    assert plans[1].declined["packs"] == "features lie apart"
    for variants, message in (
        ({"reorder": "packs"}, "declines"),
        ({"reorder": "x"}, "no variant"),
        ({"x": ""}, "no op"),
    ):
        with pytest.raises(ArgumentError, match=message):
            gpu.on(variants=variants).reorder(X)
    with pytest.raises(gpu.DeviceError, match="no OpenCL device matches"):
        gpu.on("abacus")


def test_the_pool_reuses_buffers_and_stays_bounded():
    ops = gpu.on(new_queue())
    x = ops.to_device(X)
    for _ in range(50):
        ops.reorder(x)
    assert (ops.device.driver.pool.active_blocks, ops.device.driver.pool.held_blocks) == (1, 1)
    for megabytes in range(20, 90, 4):
        ops.zeros((megabytes, 1 << 18))
    assert ops.device.driver.pool.managed_bytes < 400 << 20


def test_staged_transfers_keep_every_byte_and_recycle_only_dropped_results(monkeypatch):
    monkeypatch.setattr("gpu.drivers.staging._CHUNK", 1 << 12)
    driver = gpu.backend.device.driver
    data = np.random.default_rng(0).integers(0, 256, 300_005, np.uint8)
    staging, buffer = Staging(driver.allocate_pinned, driver.start_write, driver.start_read), driver.allocate(data.size)
    staging.upload(buffer, data)
    kept = staging.download(buffer, data.size)[5:].view(np.int32).reshape(3, -1)
    staging.upload(buffer, ~data)
    second = staging.download(buffer, data.size)
    assert kept.tobytes() == data[5:].tobytes()
    assert np.array_equal(second, ~data) and second.flags.writeable
    address = second.ctypes.data
    del second
    assert staging.download(buffer, data.size).ctypes.data == address


@pytest.mark.parametrize("count", [0, 63, 64, 1000])
@pytest.mark.parametrize("misalignment", [0, 8])
def test_a_streaming_copy_writes_its_bytes_and_no_others(count, misalignment):
    source, memory = np.random.default_rng(0).integers(1, 256, count + 3, np.uint8)[3:], np.zeros(2000, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + misalignment
    StreamingCopy()(memory[start : start + count], source)
    assert np.array_equal(memory[start : start + count], source) and np.count_nonzero(memory) == count


def test_running_out_of_device_memory_is_a_clear_error():
    code = """
import gpu
held = []
try:
    while len(held) < 64:
        held.append(gpu.zeros((1 << 27,), "u8"))
except gpu.DeviceError as error:
    print(error)
held.clear()
print(gpu.reorder([1, 2]))
"""
    if "Portable" not in gpu.backend.device.driver.description.platform:
        pytest.skip("only PoCL's memory can be made small")
    output = python(code, POCL_MEMORY_LIMIT="1")
    assert "cannot allocate 134,217,728 bytes" in output
    assert "[1 2]" in output


def test_ctrl_c_leaves_both_backends_working():
    code = """
import os, signal, threading, numpy as np, gpu, refimpl
x = np.random.default_rng(0).standard_normal((8, 200_001), np.float32)
expected = refimpl.mvn(x, 1)
for ops in (refimpl, gpu):
    ops.mvn(x, 1)
    for attempt in range(10):
        try:
            threading.Timer(0.003 * attempt, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                ops.mvn(x, 1)
        except KeyboardInterrupt:
            assert np.array_equal(ops.mvn(x, 1), expected)
"""
    python(code)


def test_a_launch_without_an_event_runs_or_gives_the_drivers_reason():
    device = Device(OpenclDriver(new_queue()))
    device.driver.description = device.driver.description._replace(arch=nvidia(50))  # takes NVIDIA's way to enqueue
    assert np.array_equal(gpu.on(device).reorder(X, "byxf"), X)
    unset = device.programs.kernel(Launch(Program.of("selftest.cl", {}), "self_test", 1, ()))
    with pytest.raises(gpu.DeviceError, match="could not launch self_test: INVALID_KERNEL_ARGS"):
        device.driver.submit([unset])
