"""What the tests of the torch.compile back end share, on the CPU and on CUDA."""

import copy

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import samebits


def with_statistics(module):
    """In evaluation mode, with batch norms that do something."""
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.normal_(norm.running_mean, 0, 0.1)
            nn.init.uniform_(norm.running_var, 0.5, 1.5)
    return module.eval()


def exported(module, x, path=None, **options):
    """The reference's model of the module's own export, for any batch."""
    module, shapes = copy.deepcopy(module).cpu(), ({0: torch.export.Dim.DYNAMIC},)
    program = torch.onnx.export(module, (x.cpu(),), path, dynamo=True, dynamic_shapes=shapes, verbose=False)
    return samebits.load(path or program.model_proto, "cpu", **options)


def bits(result):
    return [tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes() for tensor in tree_leaves(result)]


def reference_bits(model, x):
    return [array.tobytes() for array in model.run(x.cpu()).values()]
