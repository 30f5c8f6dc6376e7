"""Explicit LLVM vectors with Python's operators, for the few loops that must stay in registers."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

LANES = 16

I16, I32, I64, F32, F64 = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()

_HAS_AVX2 = "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


class Vector:
    """LANES integers or floats. A Python number on the right of an operator stands for all lanes."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.element = value.type.element
        self.is_float = not isinstance(self.element, ir.IntType)

    @classmethod
    def load(cls, builder: Any, words: Any) -> "Vector":
        """LANES i32 from a pointer to i32."""
        return cls(builder, builder.load(builder.bitcast(words, ir.VectorType(I32, LANES).as_pointer()), align=4))

    @classmethod
    def broadcast(cls, builder: Any, words: Any) -> "Vector":
        """One i32 in every lane."""
        empty = ir.VectorType(I32, LANES)(None)
        first = builder.insert_element(empty, builder.load(words), I32(0))
        return cls(builder, builder.shuffle_vector(first, empty, empty))

    def store(self, words: Any) -> None:
        self.builder.store(self.value, self.builder.bitcast(words, self.value.type.as_pointer()), align=4)

    def full(self, number: Any) -> "Vector":
        return number if isinstance(number, Vector) else self._new(self.value.type([number] * LANES))

    def view(self, element: Any) -> "Vector":
        return self.convert("bitcast", element)

    def convert(self, instruction: str, element: Any) -> "Vector":
        return self._new(getattr(self.builder, instruction)(self.value, ir.VectorType(element, LANES)))

    def call(self, name: str, *others: Any) -> "Vector":
        """An LLVM intrinsic, such as "fma", whose operands and result have one type."""
        kind = {F32: "f32", F64: "f64"}.get(self.element, str(self.element))
        values = [self.value, *(self.full(other).value for other in others)]
        return self._new(_call(self.builder, f"llvm.{name}.v{LANES}{kind}", self.value.type, values))

    def choose(self, if_true: "Vector", if_false: Any) -> "Vector":
        return self._new(self.builder.select(self.value, if_true.value, if_true.full(if_false).value))

    def magnitude(self) -> "Vector":
        """Of integers."""
        return self.call("smax", self.full(0) - self)

    def any(self) -> Any:
        mask = self.builder.bitcast(self.value, ir.IntType(LANES))
        return self.builder.icmp_unsigned("!=", mask, mask.type(0))

    def dot_pairs(self, other: "Vector") -> "Vector":
        """Each i32 lane is two i16: the exact sum of their two products."""
        if not _HAS_AVX2:
            return ((self << 16) >> 16) * ((other << 16) >> 16) + (self >> 16) * (other >> 16)
        builder, halves = self.builder, []
        for lanes in (range(8), range(8, 16)):
            parts = [
                builder.bitcast(_pick(builder, v.value, v.value, lanes), ir.VectorType(I16, 16)) for v in (self, other)
            ]
            halves.append(_call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), parts))
        return self._new(_pick(builder, halves[0], halves[1], range(LANES)))

    def __add__(self, other: Any) -> "Vector":
        return self._apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Any) -> "Vector":
        return self._apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Any) -> "Vector":
        return self._apply("fmul" if self.is_float else "mul", other)

    def __and__(self, other: Any) -> "Vector":
        return self._apply("and_", other)

    def __or__(self, other: Any) -> "Vector":
        return self._apply("or_", other)

    def __lshift__(self, other: Any) -> "Vector":
        return self._apply("shl", other)

    def __rshift__(self, other: Any) -> "Vector":
        return self._apply("ashr", other)

    def __gt__(self, other: Any) -> "Vector":
        return self._compare(">", other)

    def __lt__(self, other: Any) -> "Vector":
        return self._compare("<", other)

    def _compare(self, relation: str, other: Any) -> "Vector":
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._new(compare(relation, self.value, self.full(other).value))

    def _apply(self, instruction: str, other: Any) -> "Vector":
        return self._new(getattr(self.builder, instruction)(self.value, self.full(other).value))

    def _new(self, value: Any) -> "Vector":
        return Vector(self.builder, value)


def fold(count: Any, state: Sequence[Vector], step: Callable[[Any, list[Vector]], Sequence[Vector]]) -> list[Vector]:
    """Emits `for index in range(count): state = step(index, state)`."""
    builder = state[0].builder
    slots = [cgutils.alloca_once_value(builder, vector.value) for vector in state]
    with cgutils.for_range(builder, count) as loop:
        updated = step(loop.index, [Vector(builder, builder.load(slot)) for slot in slots])
        for slot, vector in zip(slots, updated, strict=True):
            builder.store(vector.value, slot)
    return [Vector(builder, builder.load(slot)) for slot in slots]


def _call(builder: Any, name: str, result: Any, values: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _pick(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))
