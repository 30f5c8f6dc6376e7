import itertools
import math
import tracemalloc

import numpy as np
import pytest
from onnx.helper import make_node

import gpu
import refimpl
import samebits
from layouts import ArgumentError, ArgumentTypeError, Tensor
from samebits.volumes.windows import patch_weights
from tests.graph_helpers import graph_of, normal, onnx_model

# A voxel's result depends on its place in the window, so a misplaced or misweighted window shows.
FORMULA = "x0 * x0 + x1 * i2"
FACTORS = np.array([0.25, -0.5, 1], np.float32)


def model_on(ops, shape, dtype="f32", **options):
    factors = FACTORS.reshape(-1, *[1] * (len(shape) - 2))
    graph = graph_of(lambda g, x: g.elementwise(FORMULA, x, factors, dtype="f32"), shape, dtype)
    return samebits.load(graph, ops, **options)


def in_float64(volume, patch, overlap=0.5, blend="gaussian"):
    """As MONAI does it: pad, add into whole maps, divide, crop."""
    short = [max(p - n, 0) for p, n in zip(patch, volume.shape[2:], strict=True)]
    padded = np.pad(volume.astype(np.float64), [(0, 0), (0, 0)] + [(n // 2, n - n // 2) for n in short])
    grid, starts = np.indices(patch), []
    distance = sum(((index - (p - 1) / 2) / (p / 8)) ** 2 for index, p in zip(grid, patch, strict=True))
    weights = np.exp(-distance / 2).clip(1e-3) if blend == "gaussian" else np.ones(patch)
    for n, p in zip(padded.shape[2:], patch, strict=True):
        step = max(int(p * (1 - overlap)), 1)
        starts.append([min(k * step, n - p) for k in range(math.ceil((n - p) / step) + 1)])
    sums, totals = np.zeros((len(volume), 3, *padded.shape[2:])), np.zeros(padded.shape[2:])
    for corner in itertools.product(*starts):
        box = (..., *(slice(start, start + p) for start, p in zip(corner, patch, strict=True)))
        sums[box] += (padded[box] ** 2 + np.multiply.outer(FACTORS, grid[0])) * weights
        totals[box] += weights
    return (sums / totals)[
        ..., *(slice(n // 2, n // 2 + size) for n, size in zip(short, volume.shape[2:], strict=True))
    ]


@pytest.mark.parametrize(
    ("shape", "patch", "options"),
    [
        ((1, 1, 13, 9, 11), (8, 4, 6), {}),
        ((2, 1, 5, 14, 3), (8, 5, 4), {"overlap": 0.25}),
        ((1, 3, 23, 17), (5, 7), {"overlap": 0.6, "blend": "constant"}),
        ((3, 1, 12, 8), (4, 8), {"overlap": 0}),
        ((1, 1, 40), (6,), {"overlap": 0.99}),
        ((1, 1, 1, 1), (2, 1), {}),
    ],
)
def test_it_agrees_with_float64_and_its_bits_depend_on_neither_batch_nor_device(shape, patch, options):
    volume, dims = normal(*shape), (None,) * len(shape)
    expected = samebits.sliding_window(model_on("cpu", dims), volume, patch, **options)
    np.testing.assert_allclose(expected, in_float64(volume, patch, **options), rtol=1e-5, atol=1e-5)
    for backend, given, batch in [
        ("cpu", np.asfortranarray(volume), 5),
        ("cpu", Tensor.from_array(volume, padding=1), 1000),
        ("gpu", volume, 1),
        ("gpu", gpu.to_device(volume), 3),
    ]:
        result = samebits.sliding_window(model_on(backend, dims), given, patch, batch=batch, **options)
        assert type(result) is (gpu.DeviceTensor if isinstance(given, gpu.DeviceTensor) else np.ndarray)
        assert (result.shape, np.asarray(result).tobytes()) == (expected.shape, expected.tobytes())


def test_the_weights_are_frozen():
    assert patch_weights(refimpl.backend, (5,), "gaussian").view(np.uint32).tolist() == [
        0x3BC3D285,
        0x3E8E5AE8,
        0x3F800000,
        0x3E8E5AE8,
        0x3BC3D285,
    ]
    assert patch_weights(refimpl.backend, (8, 8), "gaussian")[0, 0] == np.float32(1e-3)


@pytest.mark.parametrize("fixed_batch", [1, 4])
def test_a_model_of_fixed_shape_gives_the_patch_and_the_batch(fixed_batch):
    volume, seen = normal(1, 1, 9, 7, dtype=np.float16), []
    model = model_on("cpu", (fixed_batch, 1, 4, 6), "f16")
    result = samebits.sliding_window(model, volume, batch=3, progress=lambda *counts: seen.append(counts))
    np.testing.assert_allclose(result, in_float64(volume, (4, 6)), rtol=1e-5, atol=1e-5)
    assert result.dtype == np.float32
    assert seen == [(done, 8) for done in range(0, 9, fixed_batch)]


def test_dynamic_quantization_does_not_mix_windows():
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "s", "z"]),
        make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    model, volume = samebits.load(onnx_model(nodes, {"x": ("n", 1, 4)}), "cpu"), normal(1, 1, 20)
    assert len({samebits.sliding_window(model, volume, batch=batch).tobytes() for batch in (1, 4)}) == 1


def test_several_outputs_come_by_name():
    graph = graph_of(lambda g, x: g.elementwise("x0 * 2", x), (None, 1, None))
    graph.output("half", graph.elementwise("x0", graph.elementwise("i2 * 0.0 + 3", shape=(1, 2, 4)), dtype="f16"))
    results = samebits.sliding_window(samebits.load(graph, "cpu"), np.ones((1, 1, 9), np.float32), 4, blend="constant")
    assert {name: each.tolist() for name, each in results.items()} == {"y": [[[2] * 9]], "half": [[[3] * 9] * 2]}


def test_an_overflow_of_f16_is_refused_on_every_backend(ops):
    graph = graph_of(lambda g, x: g.elementwise("x0 - x0", g.elementwise("x0 * x0", x)), (1, 1, None))
    model = samebits.load(graph, ops, precision="f16")
    with pytest.raises(ArgumentError, match="65504"):
        samebits.sliding_window(model, np.full((1, 1, 9), 300, np.float32), 4)


PATCH, PATCH_BYTES = (32, 32, 32), 3 * 32**3 * 4


def test_the_host_needs_the_output_and_a_few_patches():
    model, volume = model_on("cpu", (None,) * 5), np.asfortranarray(normal(1, 1, 120, 120, 60))
    samebits.sliding_window(model, volume[..., :40, :40, :40], PATCH)  # compiles
    tracemalloc.start()
    try:
        result = samebits.sliding_window(model, volume, PATCH, overlap=0.1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - result.nbytes < 8 * PATCH_BYTES < volume.nbytes  # so no copy of it, or map of weights


def test_a_device_needs_the_output_and_a_few_patches_and_its_work_is_linear(monkeypatch):
    model, driver = model_on("gpu", (None,) * 5), gpu.backend.device.driver
    allocate, plan, peaks, problems, written = driver.allocate, gpu.backend.plan, [], [], []

    def counted(nbytes):
        peaks.append(driver.pool.active_bytes + nbytes)
        return allocate(nbytes)

    monkeypatch.setattr(driver, "allocate", counted)
    monkeypatch.setattr(gpu.backend, "plan", lambda problem: problems.append(problem) or plan(problem))
    for length in (100, 300):
        volume, before = normal(1, 1, length, 70, 60), driver.pool.active_bytes
        problems.clear()
        result = samebits.sliding_window(model, volume, PATCH, overlap=0.1)
        assert max(peaks) - before < result.nbytes * 1.07 + 5 * PATCH_BYTES  # the pool rounds sizes up
        written.append(sum(problem.output.count for problem in problems) / result.size)
    assert 2 < written[1] <= written[0] < 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"patch": None}, "fixes no size; give patch"),
        ({"patch": (4, 4, 4)}, "patch has 3 sizes"),
        ({"patch": 0}, "patch must be at least 1"),
        ({"patch": 4.0}, "patch must be an integer"),
        ({"patch": 10**7}, "too large|out of memory|cannot allocate|more than"),
        ({"overlap": 1}, "overlap must be"),
        ({"overlap": float("nan")}, "overlap must be"),
        ({"overlap": "0.5"}, "overlap must be"),
        ({"blend": "cosine"}, "blend must be one of"),
        ({"batch": 0}, "batch must be at least 1"),
        ({"volume": normal(9, 9)}, r"needs \[batch, features"),
        ({"volume": normal(1, 1, 0, 9)}, "no empty axis"),
        ({"volume": normal(1, 2, 9, 9)}, r"with a patch of \[4, 4\], input 'x'.* give f32"),
        ({"volume": np.zeros((1, 1, 9, 9))}, "float64"),
        ({"volume": np.zeros((1, 1, 9, 9), np.uint8)}, "convert it to f32"),
        ({"model": "model.onnx"}, "must come from samebits.load"),
        ({"build": lambda g, x: g.reduce(x, "sum", (2, 3))}, "one result for each voxel"),
        ({"build": lambda g, x: g.reorder(x, dtype="u8")}, "scores, not labels"),
        ({"build": lambda g, x: g.elementwise("x0 + x1", x, g.input("other", (1,)))}, "a model with one input"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    arguments = {"volume": normal(1, 1, 9, 9), "patch": 4} | changes
    graph = graph_of(arguments.pop("build", lambda g, x: g.reorder(x)), (None, 1, None, None))
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        samebits.sliding_window(**{"model": samebits.load(graph, refimpl.backend)} | arguments)


def test_a_cuda_tensor_gives_a_cuda_tensor():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    volume, dims = normal(2, 1, 21, 9, 30), (None,) * 5
    result = samebits.sliding_window(model_on("gpu", dims), torch.from_numpy(volume).cuda(), 12, batch=3)
    assert result.is_cuda
    assert result.cpu().numpy().tobytes() == samebits.sliding_window(model_on("cpu", dims), volume, 12).tobytes()
