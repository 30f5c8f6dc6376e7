"""A YOLO26-shaped detector at quarter width with seeded weights, and its post-processing, as torch exports them."""

import io
import warnings
from functools import cache
from typing import Any

import onnx
import torch
from torch import Tensor, nn

CLASSES, DETECTIONS = 80, 300
_STRIDES = (8, 16, 32)

Module: Any = nn.Module  # torch's types are not checked


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, silu: bool = True) -> Any:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1), *[nn.SiLU()] * silu)


class _Residual(Module):  # type: ignore[misc]
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def _bottleneck(width: int, hidden: int) -> Any:
    return _Residual(_conv(width, hidden, 3), _conv(hidden, width, 3))


class _CrossStage(Module):  # type: ignore[misc]
    """YOLO's C3k: two bottlenecks beside a shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.main = nn.Sequential(_conv(width, half), _bottleneck(half, half), _bottleneck(half, half))
        self.shortcut, self.join = _conv(width, half), _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.main(x), self.shortcut(x)], 1))


class _SplitStage(Module):  # type: ignore[misc]
    """YOLO's C3k2, or without `keeps_both` its C2PSA: a block works on one half of the features."""

    def __init__(self, inputs: int, outputs: int, half: int, block: Any, keeps_both: bool = True) -> None:
        super().__init__()
        self.half_width, self.keeps_both = half, keeps_both
        self.enter, self.block, self.join = _conv(inputs, 2 * half), block, _conv((2 + keeps_both) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.enter(x).split(self.half_width, 1)
        return self.join(torch.cat([first, *[second] * self.keeps_both, self.block(second)], 1))


class _PyramidPooling(Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.join = _conv(width, width // 2, silu=False), _conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(nn.functional.max_pool2d(levels[-1], 5, 1, 2))
        return self.join(torch.cat(levels, 1)) + x


class _Attention(Module):  # type: ignore[misc]
    """One head over the positions, with a depthwise convolution of the values for their places."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, self.qkv = width, _conv(width, 2 * width, silu=False)
        self.places, self.project = _conv(width, width, 3, groups=width, silu=False), _conv(width, width, silu=False)

    def forward(self, x: Tensor) -> Tensor:
        (batch, features, height, width), key = x.shape, self.width // 2
        q, k, v = self.qkv(x).view(batch, 1, 2 * self.width, height * width).split([key, key, self.width], 2)
        weights = (q.transpose(2, 3) @ k * key**-0.5).softmax(-1)
        attended = (v @ weights.transpose(2, 3)).view(batch, features, height, width)
        return self.project(attended + self.places(v.reshape(batch, features, height, width)))


def _transformer(width: int) -> Any:
    feed_forward = _Residual(_conv(width, 2 * width), _conv(2 * width, width, silu=False))
    return nn.Sequential(_Residual(_Attention(width)), feed_forward)


class _PostProcessing(Module):  # type: ignore[misc]
    """[batch, 4 + classes, anchors] to the best boxes, each with its score and class: first by anchor, then by both."""

    def forward(self, predictions: Tensor) -> Tensor:
        boxes, scores = predictions.permute(0, 2, 1).split([4, CLASSES], 2)
        anchors = scores.amax(2).topk(DETECTIONS).indices
        scores = scores.gather(1, anchors.unsqueeze(2).repeat(1, 1, CLASSES))
        best, pairs = scores.flatten(1).topk(DETECTIONS)
        anchors = anchors.gather(1, torch.div(pairs, CLASSES, rounding_mode="trunc"))
        boxes = boxes.gather(1, anchors.unsqueeze(2).repeat(1, 1, 4))
        return torch.cat([boxes, best.unsqueeze(2), (pairs % CLASSES).unsqueeze(2).float()], 2)


class _Head(Module):  # type: ignore[misc]
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.boxes, self.classes, self.post = nn.ModuleList(), nn.ModuleList(), _PostProcessing()
        for width in widths:
            self.boxes.append(nn.Sequential(_conv(width, 16, 3), _conv(16, 16, 3), nn.Conv2d(16, 4, 1)))
            first = _conv(width, width, 3, groups=width), _conv(width, CLASSES)
            second = _conv(CLASSES, CLASSES, 3, groups=CLASSES), _conv(CLASSES, CLASSES)
            self.classes.append(nn.Sequential(*first, *second, nn.Conv2d(CLASSES, CLASSES, 1)))
            nn.init.normal_(self.classes[-1][-1].bias, -5, 0.3)  # most anchors hold nothing

    def forward(self, levels: list[Tensor]) -> Tensor:
        distances, logits = (
            torch.cat([branch(x).view(x.shape[0], size, -1) for branch, x in zip(branches, levels, strict=True)], 2)
            for branches, size in ((self.boxes, 4), (self.classes, CLASSES))
        )
        centres, strides = [], []
        for x, stride in zip(levels, _STRIDES, strict=True):
            height, width = x.shape[2], x.shape[3]
            axes = (torch.arange(size, dtype=torch.float32) + 0.5 for size in (height, width))
            rows, columns = torch.meshgrid(*axes, indexing="ij")
            centres.append(torch.stack([columns, rows]).view(2, -1))
            strides.append(torch.full((1, height * width), float(stride)))
        anchors, (before, after) = torch.cat(centres, 1).unsqueeze(0), distances.chunk(2, 1)
        boxes = torch.cat([anchors - before, anchors + after], 1) * torch.cat(strides, 1)
        return self.post(torch.cat([boxes, logits.sigmoid()], 1))


class _Detector(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int) -> Any:
            return _SplitStage(inputs, outputs, outputs // 2, _CrossStage(outputs // 2))

        stem = _conv(3, 4, 3, 2), _conv(4, 8, 3, 2), _SplitStage(8, 16, 4, _bottleneck(4, 2))
        self.p3 = nn.Sequential(*stem, _conv(16, 16, 3, 2), _SplitStage(16, 32, 8, _bottleneck(8, 4)))
        self.p4 = nn.Sequential(_conv(32, 32, 3, 2), stage(32, 32))
        attention = _SplitStage(64, 64, 32, _transformer(32), keeps_both=False)
        self.p5 = nn.Sequential(_conv(32, 64, 3, 2), stage(64, 64), _PyramidPooling(64), attention)
        self.up4, self.up3 = stage(96, 32), stage(64, 16)
        self.down3, self.out4, self.down4 = _conv(16, 16, 3, 2), stage(48, 32), _conv(32, 32, 3, 2)
        self.out5 = _SplitStage(96, 64, 32, nn.Sequential(_bottleneck(32, 16), _transformer(32)))
        self.head = _Head(16, 32, 64)

    def forward(self, x: Tensor) -> Tensor:
        p3 = self.p3(x)
        p4 = self.p4(p3)
        p5 = self.p5(p4)
        up4 = self.up4(torch.cat([nn.functional.interpolate(p5, scale_factor=2), p4], 1))
        out3 = self.up3(torch.cat([nn.functional.interpolate(up4, scale_factor=2), p3], 1))
        out4 = self.out4(torch.cat([self.down3(out3), up4], 1))
        return self.head([out3, out4, self.out5(torch.cat([self.down4(out4), p5], 1))])


def detector() -> onnx.ModelProto:
    """`x` [batch, 3, height, width] in [0, 1), with sides of 128, 160, 192..., to `det` [batch, 300, 6]."""
    return onnx.load_from_string(_detector_file())


def post_processing() -> onnx.ModelProto:
    """`pred` [1, 84, 8400] to `det` [1, 300, 6]."""
    return onnx.load_from_string(_exported(_PostProcessing(), "pred", torch.zeros(1, 4 + CLASSES, 8400), {}))


@cache
def _detector_file() -> bytes:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model, images = _Detector(), torch.rand(4, 3, 160, 160)
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d):
                nn.init.normal_(norm.bias, 0.5, 0.3)
        model.train()(images)  # sets the norms' statistics, so that activations neither fade nor grow with depth
    return _exported(model, "x", images[:2], {0: "batch", 2: "height", 3: "width"})


def _exported(module: Any, name: str, example: Tensor, dynamic: dict[int, str]) -> bytes:
    """By the tracing exporter, as ultralytics does."""
    file, names = io.BytesIO(), {"input_names": [name], "output_names": ["det"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (example,), file, dynamo=False, opset_version=20, dynamic_axes={name: dynamic}, **names
        )
    return file.getvalue()
