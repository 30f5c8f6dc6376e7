"""Matches a NIfTI file's axes (x, y, z, time, vector) with a tensor's (batch, features, space)."""

from collections.abc import Iterator, Sequence

from layouts.dtypes import Array

Axes = tuple[int | None, ...]  # for each axis of a tensor, the file's axis, or None for one that the file lacks
Shape = tuple[int, ...]

SPACE = 3  # the file's first axes
_MOST_AXES = 7


def axes_for(shape: Shape, wanted: Sequence[object]) -> Axes | None:
    """The likeliest arrangement that has the sizes which `wanted` fixes, or failing that its rank."""
    candidates = list(_arrangements(shape, len(wanted)))
    for axes in candidates:
        if all(not isinstance(dim, int) or dim == size for dim, size in zip(wanted, _sizes(shape, axes), strict=True)):
            return axes
    return next(iter(candidates), None)


def as_tensor(image: Array, axes: Axes) -> Array:
    used = [axis for axis in axes if axis is not None and axis < image.ndim]
    unused = [axis for axis in range(image.ndim) if axis not in used]
    return image.transpose(*used, *unused).reshape(_sizes(image.shape, axes))


def result_axes(result: Shape, shape: Shape, axes: Axes) -> Axes | None:
    """The axes of a model's result, where the model read a file of this shape by `axes`. None if it is no image."""
    space = tuple(axis for axis in axes if _is_spatial(axis))
    others = [position for position, axis in enumerate(axes) if not _is_spatial(axis)]
    if len(result) == len(axes):
        return axes
    if len(result) == len(axes) - 1 and others:  # labels, which have no axis of features
        return axes[: others[-1]] + axes[others[-1] + 1 :]
    if result[-len(space) :] == _sizes(shape, space):
        return (None,) * (len(result) - len(space)) + space
    return None


def as_image(tensor: Array, axes: Axes, shape: Shape) -> Array:
    """The reverse of `as_tensor`. Batch and features that the file of this shape lacked follow its space."""
    free = (axis for axis in range(SPACE, _MOST_AXES) if axis not in axes)
    places = [next(free) if axis is None and size != 1 else axis for axis, size in zip(axes, tensor.shape, strict=True)]
    sizes = [tensor.shape[places.index(axis)] if axis in places else 1 for axis in range(_MOST_AXES)]
    has_same_tail = tuple(sizes[SPACE : len(shape)]) == shape[SPACE:]
    while len(sizes) > (len(shape) if has_same_tail else SPACE) and sizes[-1] == 1:
        sizes.pop()
    return tensor.transpose(sorted(range(tensor.ndim), key=lambda position: places[position] or 0)).reshape(sizes)


def _is_spatial(axis: int | None) -> bool:
    return axis is not None and axis < SPACE


def _sizes(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axis is None or axis >= len(shape) else shape[axis] for axis in axes)


def _arrangements(shape: Shape, rank: int) -> Iterator[Axes]:
    as_stored: list[Axes] = [(None,) * (rank - len(shape)) + tuple(range(len(shape)))] * (rank >= len(shape))
    if len(shape) <= SPACE or rank != 5:
        yield from as_stored
    beyond = tuple(axis for axis in range(SPACE, len(shape)) if shape[axis] != 1)
    for space in [(0, 1)] * (_sizes(shape, (2,)) == (1,)) + [(0, 1, 2)]:
        if len(beyond) <= rank - len(space) <= 2:
            leading = (None,) * (rank - len(space) - len(beyond)) + beyond
            yield *leading, *space
            yield *leading[:-1], *space, *leading[-1:]  # features last
    yield from as_stored
