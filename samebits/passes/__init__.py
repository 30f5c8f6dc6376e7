"""Passes rewrite a trace for speed. None changes a bit of any output."""

from collections.abc import Callable, Collection

from samebits.ir.steps import Trace, Value, copy_step
from samebits.passes.codes import read_codes
from samebits.passes.concat import concat_in_place
from samebits.passes.constants import fold_constants
from samebits.passes.epilogues import fuse_epilogues, fuse_layer_norms, fuse_silu
from samebits.passes.expressions import fuse_expressions
from samebits.passes.formats import choose_formats
from samebits.passes.fusion import fuse_post_ops
from samebits.passes.global_pools import reduce_in_blocks
from samebits.passes.heads import split_heads_in_place, view_transposes
from samebits.passes.reshapes import hoist_over_reshapes
from samebits.passes.skip import skip_idle_reorders, skip_idle_requantizing
from samebits.passes.transposes import absorb_transposes
from samebits.runtime.targets import Target

# In the order in which they run, each under the switch that turns it off.
_PIPELINE: tuple[tuple[str, Callable[[Trace, Target], None]], ...] = (
    ("constants", fold_constants),
    ("skip", skip_idle_reorders),
    ("fusion", absorb_transposes),
    ("fusion", split_heads_in_place),
    ("fusion", fuse_silu),
    ("fusion", hoist_over_reshapes),
    ("fusion", fuse_post_ops),
    ("fusion", fuse_epilogues),
    ("fusion", read_codes),
    ("fusion", fuse_layer_norms),
    ("fusion", fuse_expressions),
    ("skip", skip_idle_reorders),
    ("skip", skip_idle_requantizing),
    ("formats", choose_formats),
    ("formats", reduce_in_blocks),
    ("skip", skip_idle_reorders),
    ("concat", concat_in_place),
    ("fusion", view_transposes),
)
# The last three are behaviours of the executor.
SWITCHES = (*dict.fromkeys(name for name, _ in _PIPELINE), "pool", "preallocate", "specialize")


def run_passes(trace: Trace, target: Target, enabled: Collection[str]) -> None:
    for name, rewrite in _PIPELINE:
        if name in enabled:
            rewrite(trace, target)
            trace.prune()
    trace.link_views()
    _separate_outputs(trace)


def _separate_outputs(trace: Trace) -> None:
    """Each output gets memory of its own: never that of an input, a constant or another output."""
    taken = set(trace.inputs.values())
    for name, value in trace.outputs.items():
        if value.root in taken or value.root.constant is not None or value.root.layout.nbytes != value.layout.nbytes:
            trace.outputs[name] = Value(value.layout)
            trace.steps.append(copy_step(name, value, trace.outputs[name], "an output needs memory of its own"))
        taken.add(value.root)
