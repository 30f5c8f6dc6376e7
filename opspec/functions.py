"""The list of user-facing functions. Every other list of ops follows from this one."""

from typing import TYPE_CHECKING, Any, cast

from opspec import moe as _moe
from opspec.backend import Backend
from opspec.ops import argmax as _argmax
from opspec.ops import attention as _attention
from opspec.ops import avg_pool as _avg_pool
from opspec.ops import concat as _concat
from opspec.ops import conv as _conv
from opspec.ops import deconv as _deconv
from opspec.ops import elementwise as _elementwise
from opspec.ops import expand as _expand
from opspec.ops import gather as _gather
from opspec.ops import grouped_gemm as _grouped_gemm
from opspec.ops import matmul as _matmul
from opspec.ops import max_pool as _max_pool
from opspec.ops import mvn as _mvn
from opspec.ops import pad as _pad
from opspec.ops import prior_box as _prior_box
from opspec.ops import prior_box_clustered as _prior_box_clustered
from opspec.ops import reduce as _reduce
from opspec.ops import reorder as _reorder
from opspec.ops import resample as _resample
from opspec.ops import rms_norm as _rms_norm
from opspec.ops import rotate_and_cache as _rotate_and_cache
from opspec.ops import route_token as _route_token
from opspec.ops import scatter as _scatter
from opspec.ops import softmax as _softmax
from opspec.ops import sort_by_expert as _sort_by_expert
from opspec.ops import strided_slice as _strided_slice
from opspec.ops import tile as _tile
from opspec.ops import topk as _topk
from opspec.ops import transpose as _transpose
from opspec.ops import weighted_sum as _weighted_sum


class Ops(Backend):
    """A backend with every op as a method."""

    argmax = _argmax.argmax
    attention = _attention.attention
    avg_pool = _avg_pool.avg_pool
    concat = _concat.concat
    conv = _conv.conv
    deconv = _deconv.deconv
    elementwise = _elementwise.elementwise
    expand = _expand.expand
    gather = _gather.gather
    grouped_gemm = _grouped_gemm.grouped_gemm
    matmul = _matmul.matmul
    max_pool = _max_pool.max_pool
    moe = _moe.moe
    mvn = _mvn.mvn
    pad = _pad.pad
    prior_box = _prior_box.prior_box
    prior_box_clustered = _prior_box_clustered.prior_box_clustered
    reduce = _reduce.reduce
    reorder = _reorder.reorder
    resample = _resample.resample
    rms_norm = _rms_norm.rms_norm
    rotate_and_cache = _rotate_and_cache.rotate_and_cache
    route_token = _route_token.route_token
    scatter = _scatter.scatter
    softmax = _softmax.softmax
    sort_by_expert = _sort_by_expert.sort_by_expert
    strided_slice = _strided_slice.strided_slice
    tile = _tile.tile
    topk = _topk.topk
    transpose = _transpose.transpose
    weighted_sum = _weighted_sum.weighted_sum


def functions_of(backend: Ops) -> dict[str, Any]:
    """Every op by name, bound to a backend, for a package to offer as its own functions."""
    return {name: getattr(backend, name) for name in vars(Ops) if not name.startswith("_")}


if TYPE_CHECKING:  # what `functions_of` gives, for type checkers
    _bound = cast(Ops, None)
    argmax = _bound.argmax
    attention = _bound.attention
    avg_pool = _bound.avg_pool
    concat = _bound.concat
    conv = _bound.conv
    deconv = _bound.deconv
    elementwise = _bound.elementwise
    expand = _bound.expand
    gather = _bound.gather
    grouped_gemm = _bound.grouped_gemm
    matmul = _bound.matmul
    max_pool = _bound.max_pool
    moe = _bound.moe
    mvn = _bound.mvn
    pad = _bound.pad
    prior_box = _bound.prior_box
    prior_box_clustered = _bound.prior_box_clustered
    reduce = _bound.reduce
    reorder = _bound.reorder
    resample = _bound.resample
    rms_norm = _bound.rms_norm
    rotate_and_cache = _bound.rotate_and_cache
    route_token = _bound.route_token
    scatter = _bound.scatter
    softmax = _bound.softmax
    sort_by_expert = _bound.sort_by_expert
    strided_slice = _bound.strided_slice
    tile = _bound.tile
    topk = _bound.topk
    transpose = _bound.transpose
    weighted_sum = _bound.weighted_sum
