"""Runs one sample through a network in batches of several sizes. PyTorch's bits change with the batch; ours do not.

python examples/batch_invariance.py [--device cpu|cuda]

It needs the extra "torch". Our hash is also the same on every device.
"""

import argparse
import hashlib
from typing import Any

import numpy as np
import torch

BATCHES = (1, 2, 16, 256)
WIDTH = 1024


def drawn(random: np.random.RandomState, *shape: int) -> Any:
    """NumPy keeps this generator's streams fixed, while PyTorch's numbers depend on the machine."""
    return torch.from_numpy(random.uniform(-1, 1, shape).astype(np.float32))


def digest(tensor: Any) -> str:
    return hashlib.sha256(tensor.cpu().numpy().tobytes()).hexdigest()[:16]


def main() -> int:
    parser = argparse.ArgumentParser(description="Shows PyTorch's bits changing with the batch, and ours not.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")

    random = np.random.RandomState(0)
    network = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, 64))
    network.load_state_dict({name: drawn(random, *each.shape) / 32 for name, each in network.state_dict().items()})
    network, samples = network.to(device).eval(), drawn(random, max(BATCHES), WIDTH).to(device)
    compiled = torch.compile(network, backend="samebits", fullgraph=True)

    with torch.no_grad():
        theirs, ours = ([digest(run(samples[:batch])[0]) for batch in BATCHES] for run in (network, compiled))
    print(f"The hash of the first sample's output, on {device}:\n\nbatch  {'PyTorch':16}  samebits")
    for row in zip(BATCHES, theirs, ours, strict=True):
        print("{:5}  {}  {}".format(*row))
    print()
    for name, hashes in (("PyTorch", set(theirs)), ("samebits", set(ours))):
        print(f"{name}:", "the same bits in every batch" if len(hashes) == 1 else f"{len(hashes)} different results")
    return int(len(set(ours)) > 1)


if __name__ == "__main__":
    raise SystemExit(main())
