"""Prepared codes that tensor cores read in an order of their own take their memory only once."""

import numpy as np
import pytest

import gpu
import refimpl
from gpu.runtime.recording import Recording
from opspec import compress_weights

RANDOM = np.random.default_rng(0)
A = RANDOM.standard_normal((2, 256)).astype(np.float16)
WEIGHTS = compress_weights(RANDOM.standard_normal((96, 256)).astype(np.float16), "u4", group_size=128)
OPTIONS = {"transpose_b": True, "accumulate": "hopper"}


@pytest.fixture(scope="module")
def packing():
    return gpu.on(variants={"matmul": "tensor_decode"})


def is_right(result):
    return np.asarray(result).tobytes() == refimpl.matmul(A, WEIGHTS, **OPTIONS).tobytes()


def test_packing_frees_the_codes(packing):
    pool, prepared = packing.device.driver.pool, packing.prepare(WEIGHTS)
    packing.matmul(A, WEIGHTS, **OPTIONS)  # makes the plan and its tables
    before = pool.active_bytes
    assert is_right(packing.matmul(A, prepared, **OPTIONS))
    assert is_right(packing.matmul(A, prepared, out=packing.zeros((2, 96), "f16"), **OPTIONS))
    assert pool.active_bytes - before < WEIGHTS.codes.nbytes / 2


def test_released_codes_come_back_for_any_other_reader(packing):
    first, second = packing.prepare(WEIGHTS), packing.prepare(WEIGHTS)
    for prepared in first, second:
        packing.matmul(A, prepared, **OPTIONS)
        assert prepared.codes.is_released
    assert np.array_equal(first.codes, WEIGHTS.codes)
    assert is_right(gpu.on(variants={"matmul": "general"}).matmul(A, second, **OPTIONS))
    assert is_right(packing.matmul(A, second, **OPTIONS)) and not second.codes.is_released


def test_codes_that_a_recording_reads_as_they_are_stay(packing):
    a, prepared = packing.to_device(A), packing.prepare(WEIGHTS)
    with gpu.trace() as plans:
        y = gpu.on(variants={"matmul": "general"}).matmul(a, prepared, **OPTIONS)
    Recording(packing.device).add(plans[0], [a, prepared.codes, prepared.scales, prepared.zero_points], [y], None)
    assert is_right(packing.matmul(a, prepared, **OPTIONS)) and not prepared.codes.is_released
