"""Post-ops: elementwise steps that run in f32 on an op's result, before the one rounding of the store.

A parameter is one number, or one number per feature. Each is rounded to f32.
Relu and Clamp are exact from integers to integers: see `opspec.integer_clamps`.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from layouts import ArgumentError, ArgumentTypeError
from layouts.arguments import integer
from layouts.dtypes import BYTES, FLOATS, NUMPY, Array, dtype_name, integer_range, rounded_to_f32
from layouts.host_arrays import host_array
from layouts.ieee import ieee_arithmetic
from opspec.checks import one_of
from opspec.scalar_functions import SCALAR_FUNCTIONS


@dataclass(frozen=True, eq=False)
class PostOp:
    """Post-ops are values: equal parameters make equal post-ops."""

    name: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]] = ()
    allows_infinity: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if type(self) is PostOp or type(self).__module__ != __name__:
            raise ArgumentTypeError(f"no kernel knows {type(self).__name__}; use opspec's post-ops, or `elementwise`")
        vectors = {name: self._as_parameter(name) for name in self.parameter_names}
        sizes = {values.size for values in vectors.values()} - {1}
        self._require(len(sizes) < 2, f"per-feature parameters must have one length, not {sorted(sizes)}")
        vars(self).update(vectors)
        with ieee_arithmetic():
            self._check()
        for values in self.parameters:
            values.flags.writeable = False

    @property
    def parameters(self) -> tuple[Array, ...]:
        """Read-only f32 vectors, each of length 1 or with one value per feature."""
        return tuple(getattr(self, name) for name in self.parameter_names)

    def result_dtype(self, dtype: str) -> str:
        """The default dtype of the output after this step, given the one before it."""
        return dtype if dtype in FLOATS else "f32"

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PostOp) and self._identity == other._identity

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        values = (getattr(self, field.name) for field in fields(self))
        return (
            self.name,
            *((v.dtype.kind, v.itemsize, v.tobytes()) if isinstance(v, np.ndarray) else v for v in values),
        )

    def _check(self) -> None:
        """Refuses parameters that make no sense for this step."""

    def _require(self, condition: Any, message: str) -> None:
        if not np.all(condition):
            raise ArgumentError(f"{type(self).__name__}: {message}")

    def _as_parameter(self, name: str) -> Array:
        label = f"{type(self).__name__}: {name}"
        given = host_array(getattr(self, name), label)
        if given.dtype.kind not in "fiu" and given.dtype != NUMPY["bf16"]:
            raise ArgumentTypeError(f"{label} must hold real numbers, not {given.dtype}")
        self._require(given.size == max(given.shape, default=1), f"{name} must be one number, or one per feature")
        values = rounded_to_f32(given.reshape(-1))
        self._require(~np.isnan(values), f"{name} must not be NaN")
        self._require(self.allows_infinity or np.isfinite(values), f"{name} must be finite in f32")
        return values


@dataclass(frozen=True, eq=False)
class Affine(PostOp):
    """fma(x, scale, shift)."""

    name = "affine"
    parameter_names = ("scale", "shift")
    scale: ArrayLike
    shift: ArrayLike = 0.0


@dataclass(frozen=True, eq=False)
class Relu(PostOp):
    """max(x, +0). NaN stays NaN."""

    name = "relu"

    def result_dtype(self, dtype: str) -> str:
        return dtype


@dataclass(frozen=True, eq=False)
class LeakyRelu(PostOp):
    """x * alpha where x < 0, otherwise x."""

    name = "leaky_relu"
    parameter_names = ("alpha",)
    alpha: ArrayLike = 0.01


@dataclass(frozen=True, eq=False)
class Clamp(PostOp):
    """min(max(x, low), high). NaN stays NaN, and -0 ranks below +0. For integers, `low` and `high` keep every digit."""

    name = "clamp"
    parameter_names = ("low", "high")
    allows_infinity = True
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf

    @cached_property
    def parameters(self) -> tuple[Array, ...]:
        return tuple(rounded_to_f32(np.asarray(bound)) for bound in (self.low, self.high))

    def result_dtype(self, dtype: str) -> str:
        return dtype

    def _check(self) -> None:
        self._require(np.less_equal(*self.parameters), "low must not be above high")

    def _as_parameter(self, name: str) -> Array:
        rounded, given = super()._as_parameter(name), getattr(self, name)
        is_python_data = isinstance(given, (list, tuple, float))  # whose floats `host_array` would round
        exact = np.array(given if is_python_data else host_array(given, name)).reshape(-1)
        loses_digits = any(
            2**24 < abs(a) < 2**63 and a != b for a, b in zip(exact.tolist(), rounded.tolist(), strict=True)
        )
        bound = exact.astype(np.float64 if exact.dtype.kind == "f" else exact.dtype) if loses_digits else rounded
        bound.flags.writeable = False
        return bound


@dataclass(frozen=True, eq=False)
class Sigmoid(PostOp):
    """1 / (1 + exp(-x)), with the project's own exp."""

    name = "sigmoid"


@dataclass(frozen=True, eq=False)
class Silu(PostOp):
    """x * sigmoid(x), with the sigmoid rounded to `dtype`: the bits of a Sigmoid, its store, and a product."""

    name = "silu"
    dtype: Any = "f32"

    def _check(self) -> None:
        vars(self)["dtype"] = dtype_name(self.dtype, "Silu")
        self._require(self.dtype in FLOATS, f"dtype must be f32, f16 or bf16, not {self.dtype}")


@dataclass(frozen=True, eq=False)
class Apply(PostOp):
    """function(x), or function(x, operand), with the bits that it has in an expression. Its name is the function's."""

    function: str
    operand: ArrayLike | None = None

    def __post_init__(self) -> None:
        is_binary = SCALAR_FUNCTIONS[one_of(self.function, SCALAR_FUNCTIONS, "Apply: function")].arity == 2
        self._require(
            is_binary == (self.operand is not None),
            f"{self.function} {'needs an' if is_binary else 'takes no'} operand",
        )
        vars(self).update(name=self.function, parameter_names=("operand",) * is_binary)
        super().__post_init__()


@dataclass(frozen=True, eq=False)
class Quantize(PostOp):
    """rint(x / scale) + zero_point, saturated to `dtype` (i8 or u8). NaN gives the zero point."""

    name = "quantize"
    parameter_names = ("scale", "zero_point")
    scale: ArrayLike
    zero_point: ArrayLike = 0
    dtype: Any = "i8"

    def result_dtype(self, dtype: str) -> str:
        return str(self.dtype)

    def _check(self) -> None:
        vars(self)["dtype"] = dtype_name(self.dtype, "Quantize")
        self._require(self.dtype in BYTES, f"dtype must be i8 or u8, not {self.dtype}")
        (scale, zero), (low, high) = self.parameters, integer_range(self.dtype)
        self._require(scale > 0, "scale must be above 0")
        whole = (zero == np.rint(zero)) & (low <= zero) & (zero <= high)
        self._require(whole, f"zero_point must be a whole number from {low} to {high} for {self.dtype}")
        vars(self)["zero_point"] = zero + np.float32(0)  # a zero point of -0 would give codes of -0


@dataclass(frozen=True, eq=False)
class Dequantize(PostOp):
    """(x - zero_point) * scale."""

    name = "dequantize"
    parameter_names = ("scale", "zero_point")
    scale: ArrayLike
    zero_point: ArrayLike = 0


@dataclass(frozen=True, eq=False)
class FakeQuantize(PostOp):
    """ol where x <= il, oh where x > ih, else rint((x - il) / (ih - il) * L) / L * (oh - ol) + ol; L = levels - 1."""

    name = "fake_quantize"
    parameter_names = ("input_low", "input_high", "output_low", "output_high")
    input_low: ArrayLike
    input_high: ArrayLike
    output_low: ArrayLike
    output_high: ArrayLike
    levels: int = 256

    @property
    def parameters(self) -> tuple[Array, ...]:
        return (*super().parameters, np.array([self.levels - 1], np.float32))

    def _check(self) -> None:
        vars(self)["levels"] = integer(self.levels, "FakeQuantize: levels", 2)
        self._require(self.levels <= 1 << 24, f"levels must be at most {1 << 24}")
        self._require(np.less_equal(self.input_low, self.input_high), "input_low must not be above input_high")


@dataclass(frozen=True, eq=False)
class RoundTo(PostOp):
    """The value that a store to `dtype` and a load would give. It keeps the rounding between two fused ops."""

    name = "round_to"
    dtype: Any

    def result_dtype(self, dtype: str) -> str:
        return str(self.dtype)

    def _check(self) -> None:
        vars(self)["dtype"] = dtype_name(self.dtype, "RoundTo")
