"""The host lays out a struct as the device's compiler does, and fills it by name."""

import struct

import pytest

from gpu.include.addressing import axis_struct, divisor
from gpu.runtime import structs
from gpu.runtime.structs import Struct, table_bytes
from layouts.layout import Axis

SOURCE = """
#define RANK 3  // a comment; with } in it
#define LESS (RANK - 1)
#define TWICE RANK + RANK
typedef uint Bits;
typedef struct __attribute__((aligned(16))) { uchar flag; } Inner;
typedef struct {
    ushort small;
    long wide[LESS], unused;
    Bits bits;
    Inner inner[GIVEN + 1];
    float2 pair;
    int grid[2][RANK];
} Outer;
typedef struct { global uint *pointer; } Pointer;
typedef struct { uint bits : 3; } BitField;
typedef struct { uint words[2 * RANK]; } Product;
typedef struct { uint words[1 - TWICE]; } Unbracketed;
#if WIDE
typedef struct { long value; } Either;
#else
typedef struct { int value; } Either;
#endif
"""
OUTER = Struct("sample.h", "Outer", GIVEN=1)


@pytest.fixture(autouse=True)
def sample_header(monkeypatch):
    real = structs.source_of
    monkeypatch.setattr(structs, "source_of", lambda program: SOURCE if program.file == "sample.h" else real(program))


def fields(**changes):
    inner = [Struct("sample.h", "Inner")(flag=flag) for flag in (5, 6)]
    return {
        "small": 1,
        "wide": (2, -3),
        "bits": 4,
        "inner": inner,
        "pair": (0.5, 1.5),
        "grid": [[7, 8, 9], [10, 11, 12]],
    } | changes


def test_fields_lie_where_c_puts_them():
    expected = struct.pack("<H6x2q8xI12xB15xB15x2f6i", 1, 2, -3, 4, 5, 6, 0.5, 1.5, *range(7, 13))
    assert OUTER(**fields()) == expected
    table = OUTER.table(2)
    table["small"], table["wide"], table["bits"], table["pair"] = 1, (2, -3), 4, (0.5, 1.5)
    table["inner"]["flag"], table["grid"] = (5, 6), [[7, 8, 9], [10, 11, 12]]
    assert table_bytes(table).tobytes() == 2 * expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"other": 1}, "Outer has no field other"),
        ({"small": 1 << 16}, "Outer.small"),
        ({"bits": -1}, "Outer.bits"),
        ({"bits": 1.5}, "Outer.bits"),
        ({"wide": (1, 2, 3)}, "Outer.wide: it takes 2 items"),
        ({"inner": [divisor(3)] * 2}, "Outer.inner: it takes a struct Inner"),
        ({"inner": [bytes(axis_struct(Axis(0, 1, 0, 0)))] * 2}, "Outer.inner: it takes a struct Inner"),
    ],
)
def test_a_wrong_value_is_refused_by_name(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        OUTER(**fields(**changes))


def test_no_field_may_be_left_out():
    with pytest.raises(TypeError, match=r"Outer\.wide is not given"):
        OUTER(small=1)


@pytest.mark.parametrize("name", ["Pointer", "BitField", "Product", "Unbracketed", "Either", "Absent", "Outer"])
def test_a_declaration_that_is_not_understood_is_refused(name):
    with pytest.raises(ValueError, match=f"cannot lay out {name} of sample.h"):
        Struct("sample.h", name).table(1)
