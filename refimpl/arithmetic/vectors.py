"""Explicit LLVM vectors with Python's operators, for the few loops that must stay in registers."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from refimpl.arithmetic.intrinsics import intrinsic

LANES = 16

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
IS_ONE_REGISTER = "+avx512f" in _FEATURES  # a Vector is; there are then 32 of them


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

    @classmethod
    def of_quarters(cls, builder: Any, pointers: Sequence[Any]) -> "Vector":
        """Four i32 from each of four pointers."""
        a, b, c, d = (builder.load(builder.bitcast(p, ir.VectorType(I32, 4).as_pointer()), align=1) for p in pointers)
        halves = _pick(builder, a, b, range(8)), _pick(builder, c, d, range(8))
        return cls(builder, _pick(builder, *halves, range(LANES)))

    def mix_quarters(self, other: "Vector", order: Sequence[int]) -> "Vector":
        """The same shuffle in each quarter. In `order`, 0 to 3 are this vector's lanes, and 4 to 7 the other's."""
        lanes = [quarter + i % 4 + i // 4 * LANES for quarter in range(0, LANES, 4) for i in order]
        return self._new(_pick(self.builder, self.value, other.value, lanes))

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
        if "+avx512bw" in _FEATURES:
            return self._in_registers("llvm.x86.avx512.pmaddw.d.512", 512, (self, I16), (other, I16))
        if "+avx2" in _FEATURES:
            return self._in_registers("llvm.x86.avx2.pmadd.wd", 256, (self, I16), (other, I16))
        return ((self << 16) >> 16) * ((other << 16) >> 16) + (self >> 16) * (other >> 16)

    def plus_dot_quads(self, unsigned: "Vector", signed: "Vector") -> "Vector":
        """Each i32 lane of the two is four bytes. Adds the exact sum of their four products."""
        if bits := 512 if "+avx512vnni" in _FEATURES else 256 if "+avxvnni" in _FEATURES else 0:
            name = f"llvm.x86.avx512.vpdpbusd.{bits}"
            return self._in_registers(name, bits, (self, I32), (unsigned, I8), (signed, I8))
        halves = ir.VectorType(I16, 2 * LANES)
        builder, eight = self.builder, halves([8] * 2 * LANES)
        pairs = builder.bitcast(signed.value, halves)
        even, odd = (self._new(builder.ashr(each, eight)).view(I32) for each in (builder.shl(pairs, eight), pairs))
        return self + (unsigned & 0x00FF00FF).dot_pairs(even) + ((unsigned >> 8) & 0x00FF00FF).dot_pairs(odd)

    def _in_registers(self, name: str, bits: int, *operands: tuple["Vector", Any]) -> "Vector":
        """An instruction on registers of 256 or 512 bits that gives i32. Each operand comes with its element type."""
        builder, width, results = self.builder, bits // 32, []
        for first in range(0, LANES, width):
            parts = [(_pick(builder, v.value, v.value, range(first, first + width)), kind) for v, kind in operands]
            values = [builder.bitcast(part, ir.VectorType(kind, bits // kind.width)) for part, kind in parts]
            results.append(_call(builder, name, ir.VectorType(I32, width), values))
        return self._new(_pick(builder, results[0], results[-1], range(LANES)))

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

    def __xor__(self, other: Any) -> "Vector":
        return self._apply("xor", other)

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


@intrinsic
def add_vector(_: Any, target: Any, source: Any) -> Any:
    """Adds LANES f32 at one address to those at another."""
    return _in_place(lambda held, given: held.view(F32) + given.view(F32))


@intrinsic
def keep_greater(_: Any, target: Any, source: Any) -> Any:
    """Raises LANES i32 at one address to those at another."""
    return _in_place(lambda held, given: held.call("smax", given))


def _in_place(combine: Callable[[Vector, Vector], Vector]) -> Any:
    """The signature and code of an intrinsic that combines the words at two addresses into the first."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        target, source = (builder.inttoptr(address, I32.as_pointer()) for address in values)
        combine(Vector.load(builder, target), Vector.load(builder, source)).store(target)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate


@intrinsic
def repeat_vector(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Writes `count` copies of the LANES words at one address from another on."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        target, source = (builder.inttoptr(address, I32.as_pointer()) for address in values[:2])
        vector = Vector.load(builder, source)
        with cgutils.for_range(builder, values[2]) as loop:
            vector.store(builder.gep(target, [builder.mul(loop.index, I64(LANES))]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


def word_at(builder: Any, words: Any, index: Any, scale: int, offset: int = 0) -> Any:
    """The pointer to words[index * scale + offset]."""
    return builder.gep(words, [builder.add(builder.mul(index, I64(scale)), I64(offset))])


def prefetch(builder: Any, words: Any) -> None:
    """Asks for the cache line in L2, to read it. Any address is safe."""
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [words, I32(0), I32(2), I32(1)])


def _call(builder: Any, name: str, result: Any, values: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _pick(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))
