"""What a user's kernel accepts, and how our cases are fitted to that."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import integer
from layouts.dtypes import BYTES, dtype_name
from layouts.formats import PLAIN
from opspec.checks import flag, one_of
from opspec.op import Problem, describe
from validation.cases.case import Case
from validation.cases.dice import Dice
from validation.cases.values import KINDS, Data
from validation.checks.variants import families_of
from validation.ops import op_names

_MOST_DRAWS = 2000
_MOST_BYTES = 1 << 26  # a blocked format can blow up a shape that was drawn for a plain one


@dataclass
class Accepts:
    """An empty list means any. `dtypes` and `formats` are those of the first input, and of inputs of the same role."""

    op: str
    inputs: int = 1
    dtypes: Sequence[Any] = ()
    other_dtypes: Sequence[Any] = ()  # one for each input after the first
    formats: Sequence[str] = (PLAIN,)
    ranks: Sequence[int] = ()
    output_dtypes: Sequence[Any] = ()  # by default, the op's own choice
    output_formats: Sequence[str] = ()  # likewise
    padding: bool = False
    post: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)
    values: Sequence[str] = ()
    where: Callable[[Problem[Any]], Any] | None = None

    def __post_init__(self) -> None:
        one_of(self.op, op_names(), "op")
        self.inputs = integer(self.inputs, "inputs", 0)
        self.dtypes = [dtype_name(each, "dtypes") for each in _listed(self.dtypes)]
        self.other_dtypes = [dtype_name(each, "other_dtypes") for each in _listed(self.other_dtypes)]
        if self.other_dtypes and len(self.other_dtypes) != self.inputs - 1:
            raise ArgumentError(f"other_dtypes needs one dtype for each input after the first, of {self.inputs} inputs")
        self.output_dtypes = [dtype_name(each, "output_dtypes") for each in _listed(self.output_dtypes)]
        self.formats, self.output_formats = _listed(self.formats), _listed(self.output_formats)
        self.ranks = [integer(each, "ranks", 0) for each in _listed(self.ranks)]
        self.values = [one_of(each, KINDS, "values") for each in _listed(self.values)]
        self.padding, self.post = flag(self.padding, "padding"), flag(self.post, "post")

    def draw(self, dice: Dice) -> Case | None:
        """Draws until a case fits, and leaves only that draw in the record. A script gets one try."""
        refusals = Counter[str]()
        for _ in range(1 if dice.is_scripted else _MOST_DRAWS):
            dice.record.clear()
            drawn = dice.choice(families_of(self.op, dice.integer(0, 7)))(dice)
            try:
                case = self._fitted(drawn, dice)
            except (ArgumentError, ArgumentTypeError) as error:
                refusals[str(error)] += 1
                continue
            if self._passes_where(case.problem):
                return case
            refusals["`where` returned False"] += 1
        if dice.is_scripted:
            return None
        reasons = "; ".join(f"{reason} ({count} times)" for reason, count in refusals.most_common(3))
        raise ArgumentError(
            f"none of {_MOST_DRAWS} cases of {self.op} fits inputs={self.inputs} and the rest: {reasons}"
        )

    def _passes_where(self, problem: Problem[Any]) -> bool:
        try:
            return self.where is None or bool(self.where(problem))
        except Exception as error:
            raise ArgumentError(f"`where` raised {error!r} for {problem}") from None

    def _fitted(self, case: Case, dice: Dice) -> Case:
        drawn = case.problem
        if len(drawn.inputs) < self.inputs:
            raise ArgumentError(f"the case has fewer inputs than {self.inputs}")
        names = [each.name for each in dataclasses.fields(drawn.op)]
        if unknown := [name for name in self.parameters if name not in names]:
            raise ArgumentError(f"parameters: there is no {unknown[0]!r}; use some of {', '.join(names)}")
        op, inputs = dataclasses.replace(drawn.op, **self.parameters), self._inputs(drawn, dice)
        post = drawn.post if self.post else ()
        try:
            problem = describe(op, inputs, post=post)
        except (ArgumentError, ArgumentTypeError):
            raise
        except (ValueError, IndexError):
            raise ArgumentError(f"the op needs more inputs than {self.inputs}") from None
        if len(problem.outputs) == 1:
            problem = describe(op, inputs, post=post, out=self._output(problem.output, drawn.output, dice))
        if not all(0 < each.nbytes <= _MOST_BYTES and each.count for each in (*inputs, *problem.outputs)):
            raise ArgumentError("a tensor is empty or too large")
        return Case(problem, tuple(self._data(each, dice) for each in case.data[: self.inputs]))

    def _inputs(self, drawn: Problem[Any], dice: Dice) -> list[Layout]:
        if not self.inputs:
            return []
        first, is_one_role = drawn.inputs[0], len(drawn.op.input_names) == 1
        if self.ranks and first.rank not in self.ranks:
            raise ArgumentError(f"the rank is not one of {self.ranks}")
        dtype = first.dtype if not self.dtypes or first.dtype in self.dtypes else dice.choice(self.dtypes)
        fitted = []
        for number, x in enumerate(drawn.inputs[: self.inputs]):
            is_main = number == 0 or is_one_role
            format = PLAIN if not is_main else dice.choice(self.formats) if self.formats else x.format
            padding = x.padding if self.padding and is_main else None
            fitted.append(Layout(x.shape, self._dtype_of(drawn, number, dtype), format, padding))
        return fitted

    def _dtype_of(self, drawn: Problem[Any], number: int, first: str) -> str:
        """Weights and further operands follow the first input. Indices, biases and 8-bit beside 8-bit need not."""
        if number and self.other_dtypes:
            return str(self.other_dtypes[number - 1])
        names, own = drawn.op.input_names, drawn.inputs[number].dtype
        if number == 0 or len(names) == 1:
            return first
        is_free = own in ("i32", "i64") or drawn.op.input_name(number) in drawn.op.f32_inputs
        return own if is_free or (own in BYTES and first in BYTES) else first

    def _output(self, natural: Layout, drawn: Layout, dice: Dice) -> Layout:
        dtype = dice.choice(self.output_dtypes or [natural.dtype])
        format = dice.choice(self.output_formats or [natural.format])
        return Layout(natural.shape, dtype, format, drawn.padding if self.padding else None)

    def _data(self, data: Data, dice: Dice) -> Data:
        fits = not self.values or data.kind in self.values or data.kind not in KINDS
        return data if fits else Data(dice.choice(self.values), data.seed)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple, set, range)) else [value]
