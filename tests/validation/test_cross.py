"""`make cross` finds what it is meant to find."""

import pytest

from gpu.runtime import source
from gpu.runtime.launch import Launch, Program
from validation.proof import cross
from validation.proof.compilers import MissingTool

HALF = "vstore_half_rte(y[0] * y[1], 8, (global half *)y);"
TILE = "local float t[8193]; t[get_local_id(0)] = y[0]; barrier(CLK_LOCAL_MEM_FENCE); y[1] = t[(int)y[2]];"


def judged(monkeypatch, target, body):
    text = f'#include "numeric.h"\nfloat unknown(float);\nkernel GROUP_OF(256) void k(global float *y) {{ {body} }}'
    read = source.kernel_file
    monkeypatch.setattr(source, "kernel_file", lambda name: text if name == "k.cl" else read(name))
    try:
        return cross.judge(cross.TARGETS[target], Launch(Program.of("k.cl", {}), "k", 1, ()))
    except MissingTool as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize(
    ("target", "body", "fault"),
    [
        ("rdna3", "y[0] = ;", "does not build"),
        ("rdna3", "y[0] = unknown(y[1]);", "nothing defines: unknown"),
        ("sm_86", "y[0] = unknown(y[1]);", "does not build"),
        ("cdna3", TILE, "32,772 bytes of local memory"),
        ("sm_120", TILE, "32,772 bytes of local memory"),
        ("rdna3", HALF, "v_fma_mixlo_f16, which changes bits"),
        ("sm_80", '__asm__("ex2.approx.f32 %0, %0;" : "+f"(y[0]));', "ex2.approx.f32, which changes bits"),
    ],
)
def test_a_fault_is_named(monkeypatch, target, body, fault):
    assert fault in judged(monkeypatch, target, body).fault


def test_the_store_of_numeric_h_keeps_a_product_apart_from_its_conversion(monkeypatch):
    assert not judged(monkeypatch, "rdna3", "((global ushort *)y)[8] = from_float(F16, y[0] * y[1]);").fault


def test_spills_are_counted_and_are_no_fault(monkeypatch):
    loops = "UNROLL for (int i = 0; i < 300; i++) "
    body = f"float v[300]; global volatile float *z = y + get_local_id(0); {loops} v[i] = *z; {loops} *z = v[i];"
    result = judged(monkeypatch, "rdna3", body)
    assert not result.fault
    assert result.compiled.spilled >= 4 * (300 - 256)
