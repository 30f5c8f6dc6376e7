"""Seeded tensor contents. Replay strings name a kind and a seed, so a kind's values must never change."""

from dataclasses import dataclass

import numpy as np

from layouts.dtypes import FLOATS, NUMPY, Array, integer_range

KINDS = ("normal", "ties", "hostile", "bits", "offset", "outlier", "constant", "tiny", "large")

_SPECIAL = (
    *(0.0, 1.0, 0.5, 1.5, 2.5, 127.5, 128.0, 254.5, 255.5, 65504.0, 65519.0, 65520.0, 2.0**31, 2.0**63, 3e9),
    *(2.0**-14, 2.0**-24, 2.0**-25, 2.0**-126, 2.0**-133, 2.0**-149, 3.4e38, 88.8, 104.0, np.inf, np.nan),
)


@dataclass(frozen=True)
class Data:
    """One input's logical values: a kind and a seed, or the kind "given" and the values in row-major order."""

    kind: str
    seed: int = 0
    given: tuple[float, ...] = ()


def generate(data: Data, shape: tuple[int, ...], dtype: str) -> Array:
    count = int(np.prod(shape))
    random = np.random.RandomState(data.seed)  # NumPy keeps this generator's streams fixed
    with np.errstate(all="ignore"):
        if data.kind == "given":
            values = np.array(data.given)
        elif data.kind == "bits":
            values = np.frombuffer(random.bytes(count * NUMPY[dtype].itemsize), NUMPY[dtype])
        elif data.kind == "repeating":  # quick to make at any size; the period is prime
            values = np.resize(generate(Data("normal", data.seed), (1_000_003,), dtype), count)
        else:
            values = (
                _floats(data.kind, random, count) if dtype in FLOATS else _integers(data.kind, random, count, dtype)
            )
        return values.astype(NUMPY[dtype], copy=not values.flags.writeable).reshape(shape)


def _floats(kind: str, random: np.random.RandomState, count: int) -> Array:
    values = random.standard_normal(count)
    if kind == "ties":
        return np.rint(values * 4) / 2
    if kind == "hostile":
        special = random.choice(_SPECIAL, count) * random.choice((1, -1), count)
        return np.where(random.random_sample(count) < random.choice((0.002, 0.05, 0.7)), special, values)
    if kind == "offset":
        return values + random.choice((100, 10_000, -10_000))
    if kind == "outlier":
        values[:1] = random.choice((1e3, -6e4))
    if kind == "constant":
        values[:] = random.choice((1234, 0.1, -0.0, -7))
    if kind in ("tiny", "large"):
        values *= 2.0 ** random.choice((-14, -22, -64, -126, -140) if kind == "tiny" else (6, 13, 30, 62, 125))
    return values


def _integers(kind: str, random: np.random.RandomState, count: int, dtype: str) -> Array:
    low, high = integer_range(dtype)
    if kind == "constant":
        return np.full(count, random.choice((low, high, 0, 3)))
    if kind in ("hostile", "large"):
        edges = (low, low + 1, -(2**31) - 1, -129, -128, -1, 0, 127, 128, 255, 256, 2**24 + 1, 2**31, high - 1, high)
        return random.choice([edge for edge in edges if low <= edge <= high], count)
    if kind in ("ties", "tiny", "offset"):
        return random.randint(0, 4, count) + (high - 3 if kind == "offset" else max(low, -2))
    return random.randint(max(low, -300), min(high, 300) + 1, count, np.int64)
