"""The list of user-facing functions."""

from opspec.backend import Backend
from opspec.ops import mvn as _mvn
from opspec.ops import reorder as _reorder


class Ops(Backend):
    """A backend with every op as a method."""

    mvn = _mvn.mvn
    reorder = _reorder.reorder
