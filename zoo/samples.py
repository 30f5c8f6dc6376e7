"""Inputs for the models. Two samples make a batch."""

from pathlib import Path

import numpy as np

from layouts.dtypes import Array
from samebits.cli.random_inputs import random_input

_PHOTOGRAPH = Path(__file__).parents[1] / "tests" / "data" / "rocket.jpg"


def noise(*shape: int, seed: int = 0) -> Array:
    """Uniform in [0, 1), and the same on every machine."""
    return (random_input("zoo", shape, "f32", seed) + 1) / 2


def photographs(height: int, width: int) -> Array:
    """One picture and its mirror image, scaled to [-1, 1]."""
    from PIL import Image

    with Image.open(_PHOTOGRAPH) as file:
        image = np.asarray(file.convert("RGB").resize((width, height)), np.float32).transpose(2, 0, 1) / 127.5 - 1
    return np.stack([image, image[..., ::-1]])


def padded(*sentences: list[int]) -> list[Array]:
    """Token ids, and their attention mask."""
    longest = max(map(len, sentences))
    ids = np.array([sentence + [0] * (longest - len(sentence)) for sentence in sentences], np.int64)
    return [ids, np.array([np.arange(longest) < len(sentence) for sentence in sentences], np.int64)]
