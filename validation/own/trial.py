"""A trial of a user's code: with a tolerance, and for Python functions too."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from layouts import Tensor
from layouts.dtypes import NUMPY, Array
from layouts.host_arrays import host_array
from layouts.placement import read_logical, write_logical, zero_tails
from layouts.tensor import BaseTensor
from validation.cases.case import Case
from validation.checks.compare import shown
from validation.checks.guards import NAN_POISON, Guarded
from validation.checks.tolerance import Tolerance, ulps_apart
from validation.checks.trial import Trial


class OwnTrial(Trial):
    """The tolerance is for the logical elements of the first output. Indices, tail lanes and padding stay exact."""

    def __init__(self, case: Case, tolerance: Tolerance) -> None:
        self._tolerance = Tolerance()  # the reference is judged first
        super().__init__(case)
        self._tolerance = tolerance

    def check_function(self, function: Callable[..., Any]) -> str | None:
        inputs, outputs = self._inputs(NAN_POISON), self._outputs()
        before = [each.whole.copy() for each in inputs]
        sources, targets = (
            [Tensor(layout, each.elements(layout)) for each, layout in zip(*side, strict=True)]
            for side in ((inputs, self.problem.inputs), (outputs, self.problem.outputs))
        )
        with np.errstate(all="ignore"):  # the values are hostile on purpose
            returned = function(self.problem, sources, targets)
        return _store(returned, targets) or next(self._faults(inputs, before, outputs), None)

    def _faults(
        self, inputs: list[Guarded], before: list[Array], outputs: list[Guarded], scratch: Sequence[Guarded] = ()
    ) -> Iterator[str]:
        if not self._tolerance.is_exact:
            layout, expected = self.problem.output, self.results[0]
            actual = read_logical(layout, outputs[0].elements(layout))
            wrong = self._tolerance.exceeded(expected, actual)
            if wrong.any():
                index = tuple(np.argwhere(wrong)[0].tolist())
                yield (
                    f"{wrong.sum()} of {wrong.size} elements are not {self._tolerance}, first logical index "
                    f"{list(index)}: expected {shown(expected, index)}, got {shown(actual, index)}, "
                    f"{ulps_apart(expected, actual)[index]} ULPs apart"
                )
            write_logical(layout, outputs[0].elements(layout), expected)
        yield from super()._faults(inputs, before, outputs, scratch)


def _store(returned: Any, targets: Sequence[Tensor]) -> str | None:
    """Puts logical results into the outputs, as an op would."""
    results = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    if returned is None or (results and all(any(each is target for target in targets) for each in results)):
        return None
    if len(results) != len(targets):
        return f"the function returned {len(results)} results; the op has {len(targets)}"
    for number, (result, target) in enumerate(zip(results, targets, strict=True)):
        values = np.asarray(result) if isinstance(result, BaseTensor) else host_array(result, f"result {number}")
        if (values.shape, values.dtype) != (target.shape, NUMPY[target.dtype]):
            expected = f"{NUMPY[target.dtype]} {list(target.shape)}"
            return f"result {number} is {values.dtype} {list(values.shape)}; expected {expected}"
        write_logical(target.layout, target.buffer, values)
        zero_tails(target.layout, target.buffer)
    return None
