"""The harness holds each tuned CPU kernel to the plain loops that define its op."""

import numpy as np
import pytest

from layouts import Layout
from opspec.op import describe
from opspec.ops.matmul import Matmul
from validation.cases.case import Case
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.definition import WORK_BUDGET, defined_outputs
from validation.checks.trial import Trial
from validation.checks.variants import families_of
from validation.ops import cases_module, op_names

TUNED = [op for op in op_names() if hasattr(cases_module(op), "DEFINITION")]


def drawn(op, count):
    return [draw(Dice(op, index, number)) for index, draw in enumerate(families_of(op, 0)) for number in range(count)]


@pytest.mark.parametrize("op", TUNED)
def test_every_family_meets_the_definition(op):
    for case in drawn(op, 3):
        assert Trial(case).check_reference() is None, case.problem


@pytest.mark.parametrize("op", TUNED)
def test_the_budget_admits_most_cases(op):
    works = [cases_module(op).DEFINITION.work(case.problem) for case in drawn(op, 10)]
    assert np.mean(np.less_equal(works, WORK_BUDGET)) >= 0.9


def test_a_last_bit_that_the_oracle_allows_is_caught():
    problem = describe(Matmul(), [Layout((3, 200), "f32"), Layout((200, 5), "f32")])
    trial = Trial(Case(problem, (Data("normal", 1), Data("normal", 2))))
    trial.results[0] = trial.results[0].copy()
    trial.results[0].view(np.uint32)[1, 2] ^= 1
    assert "against the definition, 1 of 15 elements differ, first logical index [1, 2]" in trial.check_reference()


def test_a_large_case_is_left_to_the_oracle():
    assert defined_outputs(describe(Matmul(), [Layout((4096, 4096), "f32")] * 2), []) is None
