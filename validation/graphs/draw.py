"""Draws a small graph as a list of calls, which can be built into a `Graph` or made one by one on a backend."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts.dtypes import BYTES, FLOATS, Array
from opspec import Affine, Apply, Clamp, Dequantize, FakeQuantize, LeakyRelu, PostOp, Quantize, Relu, Silu
from validation.cases.dice import Dice
from validation.cases.values import Data, generate
from validation.graphs.lookups import Lookup, draw_lookup

_FEATURES = (16, 3, 32, 8, 24, 5)
_MOST_FEATURES = 80


class Held(NamedTuple):
    """A tensor of the graph."""

    number: int
    dtype: str
    features: int
    zoom: int  # its spatial sizes over the input's


class Call(NamedTuple):
    op: str
    arguments: tuple[Any, ...]  # with a Held for each tensor, or a list of them
    keywords: dict[str, Any]

    def __str__(self) -> str:
        words = [*map(_shown, self.arguments), *(f"{key}={_shown(value)}" for key, value in self.keywords.items())]
        return f"{self.op}({', '.join(words)})"


class Recipe(NamedTuple):
    input: Held
    rank: int
    calls: list[Call]  # call i makes tensor i + 1
    outputs: list[int]
    shapes: list[tuple[int, ...]]
    lookup: Lookup | None  # a second, small graph

    def follow(self, x: Any, make: Callable[..., Any]) -> dict[str, Any]:
        """The outputs, where `make(op, *arguments, **keywords)` makes each call."""
        tensors = [x]

        def filled(argument: Any) -> Any:
            if isinstance(argument, list) and argument and isinstance(argument[0], Held):
                return [filled(each) for each in argument]
            return tensors[argument.number] if isinstance(argument, Held) else argument

        for call in self.calls:
            tensors.append(make(call.op, *map(filled, call.arguments), **call.keywords))
        return {f"out{place}": tensors[number] for place, number in enumerate(self.outputs)}

    def __str__(self) -> str:
        calls = "".join(f"t{number} = {call}\n" for number, call in enumerate(self.calls, 1))
        outputs = ", ".join(f"t{number}" for number in self.outputs) + (f"\nthen {self.lookup}" if self.lookup else "")
        return f"t0: {self.input.dtype} in {self.shapes}\n{calls}outputs: {outputs}"


def draw_recipe(dice: Dice) -> Recipe:
    rank = dice.choice((4, 5))
    drawer = _Drawer(dice, rank, Held(0, dice.choice(("f32", "f16", "u8", "i8")), dice.choice(_FEATURES), 1))
    for _ in range(dice.integer(1, 9)):
        drawer.add_one()
    last, first = len(drawer.calls), drawer.held[0]
    outputs = [number for number in range(1, last + 1) if number not in drawer.read]
    outputs += [dice.integer(0, last) for _ in range(dice.choice((0, 0, 1, 2)))]
    shapes = [
        (dice.choice((1, 2, 3)), first.features, *(dice.choice((2, 1, 3, 4, 7)) for _ in range(rank - 2)))
        for _ in range(3)
    ]
    lookup, images = draw_lookup(dice), list(drawer.held)  # dense layers will have their features last
    if dice.chance(0.3):  # drawn last, so that a replay string without these choices keeps its graph
        outputs.append(drawer.dense_layers(dice.choice(images)).number)
    if dice.chance(0.15):
        outputs.append(dice.choice((drawer.quantized_block, drawer.heads))(dice.choice(images)).number)
    return Recipe(first, rank, drawer.calls, outputs, [*shapes, shapes[0]], lookup)


class _Drawer:
    def __init__(self, dice: Dice, rank: int, first: Held) -> None:
        self.dice, self.rank, self.held, self.calls = dice, rank, [first], list[Call]()
        self.read: set[int] = set()
        self.space = tuple(range(2, rank))

    def add_one(self) -> None:
        dice = self.dice
        x = self.held[-1] if not dice.chance(0.25) else dice.choice(self.held)
        common = (self.post, self.conv, self.mvn, self.concat, self.reorder)
        rare = (self.zoom, self.view, self.slice, self.cast, self.requantize, self.flatten, self.add, self.gate)
        dice.choice((*common, *common, *rare))(x)

    def emit(self, result: Held, op: str, *arguments: Any, **keywords: Any) -> Held:
        operands = arguments[0] if op == "concat" else arguments
        self.read.update(each.number for each in operands if isinstance(each, Held))
        self.calls.append(Call(op, arguments, keywords))
        self.held.append(result._replace(number=len(self.calls)))
        return self.held[-1]

    def post(self, x: Held) -> Held:
        steps: list[PostOp]
        if x.dtype in BYTES:
            steps = [Relu(), Clamp(3.5, 90.5), Dequantize(0.03, 2)]
        else:
            scales = self.array((x.features,), "f32")
            steps = [LeakyRelu(0.1), Quantize(0.04, 3, "u8"), Quantize(0.05), Relu(), Affine(scales, 0.5), Silu()]
            steps.append(FakeQuantize(-1, 1, -2, 2, 16))
        step = self.dice.choice(steps)
        return self.emit(x._replace(dtype=step.result_dtype(x.dtype)), "reorder", x, post=step)

    def requantize(self, x: Held) -> Held:
        if x.dtype not in BYTES:
            return self.post(x)
        floats = self.emit(x._replace(dtype="f32"), "reorder", x, post=Dequantize(0.03, 2))
        return self.emit(x, "reorder", floats, post=Quantize(self.dice.choice((0.03, 0.05)), 2, x.dtype))

    def cast(self, x: Held, dtype: str | None = None) -> Held:
        dtype = dtype or self.dice.choice(("f32", "f16", "bf16", "u8", "i8"))
        return self.emit(x._replace(dtype=dtype), "reorder", x, dtype=dtype, saturate=not self.dice.chance(0.2))

    def reorder(self, x: Held) -> Held:
        letters = "zyx"[5 - self.rank :]
        format = self.dice.choice((f"b_fs_{letters}_fsv16", f"b_fs_{letters}_fsv32", "plain", f"b{letters}f"))
        return self.emit(x, "reorder", x, format, padding=self.dice.choice((0, 0, 0, [0, 0, *[1] * len(self.space)])))

    def conv(self, x: Held, op: str = "conv", zoom: int | None = None) -> Held:
        features, kernel = self.dice.choice(_FEATURES), self.dice.choice((1, 3)) if zoom is None else 2
        channels = (features, x.features) if op == "conv" else (x.features, features)
        weights = self.array((*channels, *[kernel] * len(self.space)), "i8" if x.dtype in BYTES else x.dtype)
        keywords: dict[str, Any] = {"pads": kernel // 2} if zoom is None else {"strides": 2}
        result = Held(0, x.dtype, features, zoom or x.zoom)
        if x.dtype in FLOATS:
            mode = "fma" if x.dtype == "f32" else self.dice.choice(("fma", "hopper"))
            return self.emit(result, op, x, weights, self.array((features,), "f32"), accumulate=mode, **keywords)
        scales = Affine(self.array((features,), "f32") / 20_000, 0.25)
        return self.emit(result._replace(dtype="f32"), op, x, weights, zero_point=3, post=scales, **keywords)

    def zoom(self, x: Held) -> Held:
        kind, zoom = self.dice.choice(("nearest", "conv", "linear_onnx")), 3 - x.zoom
        if kind == "conv":
            return self.conv(x, "deconv" if zoom == 2 else "conv", zoom)
        return self.emit(x._replace(zoom=zoom), "resample", x, scales=[zoom / x.zoom] * len(self.space), mode=kind)

    def mvn(self, x: Held) -> Held:
        return self.emit(x._replace(dtype=x.dtype if x.dtype in FLOATS else "f32"), "mvn", x, self.space)

    def concat(self, x: Held) -> Held:
        parts = [x]
        for _ in range(self.dice.integer(1, 2)):
            other = self.dice.choice([each for each in self.held if each.zoom == x.zoom])
            parts.append(other if other.dtype == x.dtype else self.cast(other, x.dtype))
        features = sum(part.features for part in parts)
        if features > _MOST_FEATURES:
            return self.view(x)
        return self.emit(x._replace(features=features), "concat", self.dice.shuffled(parts), 1)

    def view(self, x: Held) -> Held:
        """One part, or a split that a concat joins again."""
        cut = self.dice.choice((x.features // 2, min(16, x.features - 1), 1)) or 1
        head = self.emit(x._replace(features=cut), "view", x, 1, 0, cut)
        if cut == x.features or not self.dice.chance(0.7):
            return head
        tail = self.emit(x._replace(features=x.features - cut), "view", x, 1, cut, x.features)
        if 2 * x.features > _MOST_FEATURES or not self.dice.chance(0.5):
            return tail
        more = self.emit(tail, "reorder", tail, post=Relu())
        return self.emit(x._replace(features=x.features + tail.features), "concat", [head, tail, more], 1)

    def slice(self, x: Held) -> Held:
        step = self.dice.choice((2, -1))
        features, masks = len(range(x.features)[::step]), {"begin_mask": [1, 1], "end_mask": [1, 1]}
        return self.emit(x._replace(features=features), "strided_slice", x, [0, 0], [0, 0], [1, step], **masks)

    def flatten(self, x: Held) -> Held:
        if x.dtype in BYTES or self.dice.chance(0.5):
            return self.emit(x, "flat_relu", x)
        features, mode = self.dice.choice(_FEATURES), "fma" if x.dtype == "f32" else "hopper"
        return self.emit(x._replace(features=features), "project", x, self.array((features, x.features), x.dtype), mode)

    def dense_layers(self, x: Held) -> Held:
        """Products and layer norms with the features last, and what a transformer puts behind them."""
        dice = self.dice
        x = x if x.dtype in FLOATS else self.cast(x, dice.choice(FLOATS))
        x = shortcut = self.emit(x, "transpose", x, (0, *self.space, 1))
        for _ in range(dice.integer(1, 3)):
            if dice.chance(0.25):
                x = self.emit(x, "mvn", x, self.rank - 1)
            else:
                features = dice.choice((shortcut.features, *_FEATURES[:2]))
                mode = "fma" if x.dtype == "f32" else dice.choice(("fma", "hopper"))
                weights = self.array((x.features, features), x.dtype)
                x = self.emit(x._replace(features=features), "matmul", x, weights, accumulate=mode)
            for _ in range(dice.integer(0, 3)):
                x = self.after_product(x, shortcut)
        return x

    def after_product(self, x: Held, shortcut: Held) -> Held:
        text = self.dice.choice(("x0 + x1", "x1 + x0", "x0 * x1", "x0 - x1", "fma(x0, x1, x1)", "activation"))
        if text == "activation":
            return self.emit(x, "reorder", x, post=self.dice.choice((Relu(), Silu(), Apply("gelu"))))
        is_residual = x.features == shortcut.features and self.dice.chance(0.4)
        other = shortcut if is_residual else self.array((x.features,), self.dice.choice((x.dtype, "f32")))
        return self.emit(x, "elementwise", text, x, other, dtype=x.dtype)

    def quantized_block(self, x: Held) -> Held:
        """A shortcut that was dequantized, and perhaps pooled, joins a convolution."""
        codes = (
            x if x.dtype in BYTES else self.emit(x._replace(dtype="u8"), "reorder", x, post=Quantize(0.04, 99, "u8"))
        )
        shortcut = self.emit(x._replace(dtype="f32"), "reorder", codes, post=Dequantize(0.03, 2))
        if self.dice.chance(0.4):
            shortcut = self.emit(shortcut, "max_pool", shortcut, 3, pads=1)
        weights = self.array((x.features, x.features, *[1] * len(self.space)), "i8")
        branch = self.emit(shortcut, "conv", codes, weights, post=Affine(1e-4))
        return self.emit(codes, "elementwise", "x0 + x1", shortcut, branch, post=Quantize(0.05, 3, codes.dtype))

    def heads(self, x: Held) -> Held:
        """As at the end of a detector."""
        x = x if x.dtype in FLOATS else self.cast(x, "f32")
        return self.emit(x, "heads", x, self.array((5, x.features, *[1] * len(self.space)), x.dtype))

    def add(self, x: Held) -> Held:
        other = self.dice.choice([each for each in self.held if each[1:] == x[1:]])
        return self.emit(x, "elementwise", "x0 + x1", x, other, dtype=x.dtype)

    def gate(self, x: Held) -> Held:
        return self.emit(x, "elementwise", "x0 * sigmoid(x0)", x) if x.dtype in FLOATS else self.post(x)

    def array(self, shape: Sequence[int], dtype: str) -> Array:
        values = generate(Data("normal", len(self.calls)), tuple(shape), dtype)
        return values if dtype in BYTES else (values / np.sqrt(np.prod(shape[1:]))).astype(values.dtype)


def _shown(value: Any) -> str:
    if isinstance(value, Held):
        return f"t{value.number}"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return type(value).__name__ if isinstance(value, PostOp) else repr(value)
