"""Makes tiny_int8.xml and tiny_int8.bin beside it. It needs torch, OpenVINO and NNCF; the files are from NNCF 3.4."""

from pathlib import Path

import nncf
import openvino
import torch
from torch import nn
from torch.nn import functional


class Tiny(nn.Module):
    """Each way in which codes reach a product in a detector or a U-Net."""

    def __init__(self):
        super().__init__()
        self.stem, self.branch = nn.Conv2d(3, 16, 3, 2, 1), nn.Conv2d(8, 8, 3, padding=1)
        self.merge, self.depthwise = nn.Conv2d(32, 16, 1), nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.grouped, self.up = nn.Conv2d(16, 8, 1, groups=2), nn.ConvTranspose2d(8, 4, 2, 2)
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        left, right = functional.silu(self.stem(x)).chunk(2, 1)
        pooled = functional.max_pool2d(left, 3, 1, 1)
        merged = self.merge(torch.cat([left, right, right + functional.silu(self.branch(right)), pooled], 1))
        mixed = functional.relu(self.depthwise(functional.silu(merged)))
        scaled = functional.relu(self.grouped(functional.interpolate(mixed, scale_factor=2.0)))
        return self.head(functional.instance_norm(self.up(scaled)).flatten(2).transpose(1, 2))


if __name__ == "__main__":
    torch.manual_seed(0)
    module, samples = Tiny().eval(), [4 * torch.randn(1, 3, 16, 16) for _ in range(4)]
    model = openvino.convert_model(module, example_input=samples[0], input=[[-1, 3, -1, -1]])
    model.output().set_names({"y"})
    model = nncf.quantize(model, nncf.Dataset(samples), preset=nncf.QuantizationPreset.MIXED, subset_size=len(samples))
    openvino.save_model(model, Path(__file__).with_name("tiny_int8.xml"))
