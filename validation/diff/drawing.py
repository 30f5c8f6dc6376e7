"""Maps of where two tensors differ, as text and as a picture. However few differences a cell holds, it shows."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array
from layouts.saving import replacing

_SHADES = ".-+*#"  # none, under a third, under two thirds, most, all
_COLOURS = ((236, 239, 244), (253, 174, 97), (244, 109, 67), (215, 48, 39), (127, 0, 0))
_TEXT_SIZE = 32, 96
_PANEL, _MARGIN = 512, 24


def text_maps(wrong: Array) -> Iterator[str]:
    for title, shades in _maps(wrong, _TEXT_SIZE):
        yield title
        yield from ("  " + "".join(_SHADES[shade] for shade in row) for row in shades)
    yield "of a cell's values, these differ: . none, - under a third, + under two thirds, * more, # all"


def require_picture_support(path: Path) -> Any:
    try:
        image = importlib.import_module("PIL.Image")
    except ImportError:
        raise ArgumentError('--picture needs Pillow: pip install "samebits[images]", or use --draw') from None
    if image.registered_extensions().get(path.suffix.lower()) not in image.SAVE:
        raise ArgumentError(f"--picture: {path} is of an unknown kind; name a .png file")
    return image


def save_picture(wrong: Array, path: Path) -> None:
    image, maps = require_picture_support(path), list(_maps(wrong, (_PANEL, _PANEL)))
    picture = image.new("RGB", (len(maps) * (_PANEL + _MARGIN) + _MARGIN, _PANEL + 2 * _MARGIN), "white")
    for number, (title, shades) in enumerate(maps):
        left = _MARGIN + number * (_PANEL + _MARGIN)
        panel = image.fromarray(np.array(_COLOURS, np.uint8)[shades])
        picture.paste(panel.resize((_PANEL, _PANEL), image.Resampling.NEAREST), (left, _MARGIN))
        importlib.import_module("PIL.ImageDraw").Draw(picture).text((left, _MARGIN // 4), title, fill="black")
    with replacing(path) as file:
        picture.save(file, image.registered_extensions()[path.suffix.lower()])


def _maps(wrong: Array, most: tuple[int, int]) -> Iterator[tuple[str, Array]]:
    """The last two axes, with the others folded in. From rank 3, also features against flat positions."""
    rank = wrong.ndim
    planes = wrong.reshape(-1, *(1, *wrong.shape)[-2:])
    down = f"axis {rank - 2} ({planes.shape[1]}) down, " if rank > 1 else ""
    yield f"{down}axis {rank - 1} ({planes.shape[2]}) across", _shades(planes, most)
    if rank > 3 or (rank == 3 and wrong.shape[0] > 1):
        axis = 1 if rank > 3 else 0
        planes = wrong.reshape(wrong.shape[0] if axis else 1, wrong.shape[axis], -1)
        yield (
            f"axis {axis} ({planes.shape[1]}) down, the later axes ({planes.shape[2]}) across",
            _shades(planes, most),
        )


def _shades(planes: Array, most: tuple[int, int]) -> Array:
    counts, sizes = planes.sum(axis=0), []
    for axis, length in enumerate(counts.shape):
        starts = np.arange(0, length, -(-length // most[axis]))
        counts = np.add.reduceat(counts, starts, axis)
        sizes.append(np.diff(starts, append=length))
    totals = np.multiply.outer(*sizes) * len(planes)
    return np.where(counts == 0, 0, 1 + 3 * counts // totals)
