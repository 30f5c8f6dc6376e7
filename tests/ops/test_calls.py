"""What every op shares: kinds of input and result, `out=`, and errors."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu
import refimpl
import samebits
from layouts import ArgumentError, ArgumentTypeError, Tensor
from layouts.dtypes import NUMPY
from opspec import Affine, Ops

X = np.arange(48, dtype=np.float32).reshape(2, 4, 2, 3)


def test_both_backends_offer_every_op_with_one_signature():
    for name in (name for name in vars(Ops) if not name.startswith("_")):
        assert name in gpu.__all__
        assert name in refimpl.__all__
        assert inspect.signature(getattr(gpu, name)) == inspect.signature(getattr(refimpl, name))


def test_the_kind_of_the_result(ops):
    assert type(ops.reorder(X)) is np.ndarray
    assert type(ops.reorder(ops.prepare(X))) is np.ndarray
    assert type(ops.reorder(X, padding=0)) is Tensor
    assert ops.reorder(Tensor.from_array(X, "byxf")).format == "byxf"
    assert type(ops.reorder(gpu.to_device(X))) is ops.tensor_type


def test_host_arrays_of_any_kind(ops, tmp_path):
    np.save(tmp_path / "x.npy", X)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in (X.astype(">f4"), np.asfortranarray(X), X[::-1].copy()[::-1], mapped, unaligned, X.tolist()):
        result = ops.reorder(x)
        assert result.dtype == np.dtype("=f4")
        assert np.array_equal(result, X)
    assert ops.reorder(np.float32(3)).shape == ()
    assert ops.mvn(X[:0], 1).shape == (0, 4, 2, 3)


def test_torch_tensors(ops):
    torch = pytest.importorskip("torch")
    assert np.array_equal(ops.reorder(torch.tensor(X, requires_grad=True).transpose(0, 1)), X.swapaxes(0, 1))
    assert ops.reorder(torch.tensor(X).bfloat16()).tobytes() == X.astype(NUMPY["bf16"]).tobytes()
    with pytest.raises(ArgumentTypeError, match="resolve_neg"):
        ops.reorder(torch.tensor([1 + 2j]).conj().imag)
    with pytest.raises(ArgumentTypeError, match=r"^prior_box: grid must be"):
        ops.prior_box(torch.ones(2, device="meta"), (1, 1), min_size=1)


def test_the_reference_refuses_an_opencl_array_without_walking_it():
    array = pytest.importorskip("pyopencl.array").empty(gpu.backend.device.driver.queue, 1 << 24, np.float32)
    with pytest.raises(ArgumentTypeError, match=r"x cannot be read .*pyopencl\.array\.Array"):
        refimpl.reorder(array)


@pytest.mark.filterwarnings("error")
def test_a_real_parameter_may_be_any_numpy_scalar():
    for two in (np.float16(2), NUMPY["bf16"].type(2), np.int8(2), np.array(2.0), np.float16([2])):
        assert refimpl.resample(X, scales=two).shape == (2, 4, 2, 6)
    refimpl.resample(X, scales=2, extrapolation_value=-3.4028235e38)  # the least f32, as it is printed
    for bad in (np.float16("inf"), 3.4028236e38, 10**400):
        with pytest.raises(ArgumentError, match="eps must be finite"):
            refimpl.mvn(X, 1, eps=bad)


def test_subnormals_survive_a_thread_that_flushes_them(ops):
    torch = pytest.importorskip("torch")
    x = np.full(1 << 19, 3, np.uint32).view(np.float32)
    torch.set_flush_denormal(True)
    try:
        result = ops.reorder(x, post=Affine(2))
        from_python = ops.reorder([2.0**-149], mean=-(2.0**-148))
    finally:
        torch.set_flush_denormal(False)
    assert (result.view(np.uint32) == 6).all()
    assert from_python.view(np.uint32) == 3


def test_out_may_be_any_writable_array(ops):
    for out in (np.zeros_like(X), np.zeros(X.shape, ">f4"), np.zeros((2, 4, 2, 6), np.float32)[..., ::2]):
        assert ops.reorder(X, out=out) is out
        assert np.array_equal(out, X)


def test_no_part_of_a_prepared_tensor_is_writable(ops):
    prepared = ops.prepare(X)
    for out in (prepared, prepared.view(0, 0, 2), ops.view(prepared, 0, 0, 2), ops.reshape(prepared, X.shape)):
        with pytest.raises(ArgumentError, match="out is read-only"):
            ops.reorder(X, out=out)
    assert np.array_equal(ops.reorder(prepared.view(0, 1, 2)), X[1:])


def test_what_does_not_fit_in_memory_is_refused(ops):
    assert ops.zeros(5).shape == (5,)
    shape = (1 << 22, 1 << 22)
    for make in (lambda: Tensor.zeros(shape), lambda: ops.reorder(np.broadcast_to(np.float32(1), shape))):
        with pytest.raises(ArgumentError, match="too large to allocate"):
            make()


def test_threads_may_write_neighbouring_parts_of_a_host_tensor(ops):
    whole = Tensor.zeros((8, 50_000))

    def fill(row):
        for value in range(20):
            ops.reorder(np.full((1, 50_000), 100 * row + value, np.float32), out=whole.view(0, row, row + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fill, range(8)))
    assert (np.asarray(whole) == 100 * np.arange(8)[:, None] + 19).all()


def test_out_may_be_a_neighbour_of_the_input_but_not_overlap_it(ops):
    joint = ops.resident(Tensor.from_array(X, "b_fs_yx_fsv4"))
    ops.reorder(joint.view(1, 0, 2), out=joint.view(1, 2, 4))
    assert np.array_equal(np.asarray(joint)[:, 2:], X[:, :2])
    flat = np.zeros(10, np.float32)
    for x, out in (
        (joint, joint),
        (joint.view(1, 0, 2), joint.view(1, 1, 3)),
        (flat[:6], flat[4:]),
        (flat[::-1], flat),
    ):
        with pytest.raises(ArgumentError, match="reorder: out overlaps an input"):
            ops.reorder(x, out=out)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (X.astype(float), {}, ArgumentTypeError, "x: dtype float64 is not supported"),
        (None, {}, ArgumentTypeError, "x must be an array"),
        ([[1], [1, 2]], {}, ArgumentTypeError, "x cannot be read"),
        (X, {"format": "bfzyx"}, ArgumentError, "has 5 axes"),
        (X, {"format": 16}, ArgumentTypeError, "format must be a name"),
        (X, {"dtype": "f8"}, ArgumentTypeError, "dtype f8 is not supported"),
        (X, {"dtype": "f32,("}, ArgumentTypeError, "is not supported"),
        (X, {"padding": (1, 1)}, ArgumentError, "padding must be .* not a list of 2"),
        (np.float32(1), {"padding": -1}, ArgumentError, "padding must be at least 0"),
        (X, {"padding": 3000}, ArgumentError, "too large to allocate"),
        (X, {"saturate": lambda: 1}, ArgumentTypeError, "saturate must be True or False"),
        (X, {"out": np.zeros(48, np.float32)}, ArgumentError, "out has shape"),
        (X, {"out": np.zeros_like(X), "dtype": "f16"}, ArgumentError, "leave them out"),
        (X, {"out": np.broadcast_to(np.float32(0), X.shape)}, ArgumentError, "read-only"),
        (X, {"out": []}, ArgumentTypeError, "out must be"),
    ],
)
def test_a_bad_argument_is_named_and_the_next_call_works(ops, x, options, error, message):
    with pytest.raises(error, match=f"^reorder: .*{message}"):
        ops.reorder(x, **options)
    assert np.array_equal(ops.reorder(X), X)


def test_a_cached_call_does_not_let_a_bad_one_through(ops):
    ops.mvn(X, [1])
    for axes in ([1.0], [True]):
        with pytest.raises(ArgumentTypeError):
            ops.mvn(X, axes)


def test_eight_threads_share_a_backend(ops):
    inputs = [np.random.default_rng(i).standard_normal((3, 30_000 + i % 3), np.float32) for i in range(48)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda x: ops.mvn(x, 1), inputs))
    assert all(np.array_equal(result, refimpl.mvn(x, 1)) for x, result in zip(inputs, results, strict=True))


def test_backends_by_name():
    assert samebits.backend("cpu") is refimpl.backend
    assert samebits.backend("gpu") is gpu.backend
    assert samebits.backend() is (gpu.backend if gpu.backend.device.traits.is_gpu else refimpl.backend)
    with pytest.raises(ArgumentError, match="auto, cpu, gpu"):
        samebits.backend("cuda")
