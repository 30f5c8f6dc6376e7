import numpy as np

import gpu
from layouts import Layout, Tensor
from layouts.dtypes import NUMPY
from layouts.placement import write_logical
from validation.cases.case import to_replay_string
from validation.cases.dice import Dice
from validation.checks.variants import families_of, judge


def raw_bytes(result):
    return (result.raw() if hasattr(result, "raw") else np.asarray(result)).tobytes()


def dirty(values, format="plain", padding=None):
    """A host tensor with 0xFF, which is NaN in every float dtype, in its padding and tail lanes."""
    layout = Layout(values.shape, values.dtype, format, padding)
    buffer = np.full(layout.nbytes, 0xFF, np.uint8).view(NUMPY[layout.dtype])
    write_logical(layout, buffer, values)
    return Tensor(layout, buffer)


def assert_valid(case):
    """Puts a case through the whole harness, and returns the variants that took it."""
    verdicts = list(judge(case, gpu.backend))
    for variant, fault, _ in verdicts:
        assert fault is None, f"{variant}: {case.problem}\n{fault}\n--replay {to_replay_string(case)}"
    return {verdict.variant for verdict in verdicts}


def fuzz(op, family, count, seed=0):
    """A quick slice of `make validate`. Returns the variants that it reached."""
    draw = families_of(op, seed)[family]
    return set().union(*(assert_valid(draw(Dice(seed, op, family, number))) for number in range(count)))
