"""The list of user-facing functions."""

from opspec.backend import Backend
from opspec.ops import conv as _conv
from opspec.ops import deconv as _deconv
from opspec.ops import mvn as _mvn
from opspec.ops import reorder as _reorder
from opspec.ops import topk as _topk


class Ops(Backend):
    """A backend with every op as a method."""

    conv = _conv.conv
    deconv = _deconv.deconv
    mvn = _mvn.mvn
    reorder = _reorder.reorder
    topk = _topk.topk
