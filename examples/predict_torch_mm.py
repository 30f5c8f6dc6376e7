"""Predicts, on any CPU, the bits that `torch.mm` gives on an H100 for a large f16 product with f32 output.

python examples/predict_torch_mm.py [M N K]

With a Hopper GPU and a CUDA build of PyTorch it also runs that product and compares the bytes.
"""

import argparse
import hashlib

import numpy as np

import refimpl
from layouts.dtypes import Array


def on_hopper(a: Array, b: Array) -> Array | None:
    try:
        import torch
    except ImportError:
        return None
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        return None
    return torch.mm(torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda(), out_dtype=torch.float32).cpu().numpy()


def report(name: str, product: Array, predicted: Array) -> int:
    differing = np.count_nonzero(product.view(np.uint32) != predicted.view(np.uint32))
    print(f"{hashlib.sha256(product.data).hexdigest()[:32]}  {differing:>10,} of {product.size:,} differ  {name}")
    return int(differing)


def main() -> int:
    parser = argparse.ArgumentParser(description="Predicts the bits of torch.mm on an H100.")
    parser.add_argument("sizes", nargs="*", type=int, default=[2048, 2048, 1024], help="M N K (default: %(default)s)")
    sizes = parser.parse_args().sizes
    if len(sizes) != 3 or min(sizes) < 1:
        parser.error("give three sizes from 1, M N K, or none")
    rows, columns, depth = sizes
    random = np.random.RandomState(0)  # NumPy keeps this generator's streams fixed
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((rows, depth), (depth, columns)))

    predicted = refimpl.matmul(a, b, accumulate="hopper", dtype="f32")
    report('this CPU, accumulate="hopper"', predicted, predicted)
    report('this CPU, accumulate="fma"', refimpl.matmul(a, b, dtype="f32"), predicted)
    actual = on_hopper(a, b)
    if actual is None:
        print("There is no Hopper GPU with CUDA PyTorch here. Run this on one, and compare the first hash.")
        return 0
    return int(report("torch.mm on the GPU", actual, predicted) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
