"""The routing of one token. Its tensors have rank 2, so their rows are always runs."""

from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, also_for_nvidia
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.ops.route_token import RouteToken

_ARGS = Struct("route_token.cl", "RouteArgs")


def _general(problem: Problem[RouteToken], _: Traits) -> list[Launch]:
    logits, x = problem.inputs
    args = _ARGS(
        first_logit=logits.offset((0, 0)),
        first_x=x.offset((0, 0)),
        hidden=x.shape[1],
        experts=logits.shape[1],
        slots=problem.op.top_k,
    )
    program = Program.of("route_token.cl", {"DTYPE": x.dtype.upper()})
    arguments = Input(0), Input(1), *map(Output, range(4)), args
    return [Launch(program, "route_token", 1 + problem.op.top_k, arguments)]


VARIANTS = also_for_nvidia(Variant("general", _general))
