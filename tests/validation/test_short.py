"""The default campaign on a CPU device keeps to few programs, and still reaches every variant."""

import pytest

import gpu
from gpu.runtime.choice import variants_of
from validation.cases import draw
from validation.cases.dice import Dice
from validation.checks.short import KEPT, programs_of, short_programs
from validation.checks.variants import FRESH, all_launches, first_cases_by_place
from validation.options import parser, settings_of
from validation.proof.cases import accepted, first_cases
from validation.runner.batch import Batch, Tally
from validation.runner.campaign import Campaign
from validation.runner.subject import REFERENCE


def test_only_the_bare_command_on_a_cpu_is_short():
    def is_short(*words, is_gpu=False):
        traits = gpu.backend.device.traits._replace(is_gpu=is_gpu)
        return Campaign(settings_of(parser().parse_args(words), print), traits).is_short

    assert is_short("--seed=3", "--json=report.json")
    assert not is_short(is_gpu=True)
    assert not any(map(is_short, ("--cases=200", "--ops=mvn", "--quick", "--duration=5", "--shard=1/2", "--huge")))


def test_few_programs_hold_every_kernel_of_every_variant():
    traits = gpu.backend.device.traits
    short, every = short_programs("mvn", 0, traits), set()
    for variant in variants_of("mvn"):
        choices = [choice for _, choice in accepted(first_cases("mvn"), variant.name, traits)]
        kept = [choice for choice in choices if programs_of(choice) <= short]
        kernels = [{launch.kernel for choice in each for launch in all_launches(choice)} for each in (choices, kept)]
        assert kernels[0] == kernels[1]
        every.update(*map(programs_of, choices))
    assert 0 < len(short) < len(every) / 2


def test_other_programs_are_not_built():
    traits, total = gpu.backend.device.traits, Tally()
    short, cases = short_programs("elementwise", 0, traits), first_cases_by_place("elementwise", 0)
    runs = {place: list(accepted([case], "general", traits)) for place, case in cases.items() if place[1] == 0}
    outside = next(place for place, ((_, choice),) in runs.items() if not programs_of(choice) <= short)
    for tally in Batch("elementwise", outside[0], range(1), 0, None, is_short=True).tallies(lambda _: None):
        total.add(tally)
    assert (total.cases[REFERENCE], total.cases["general"], total.cases[FRESH], total.failed) == (1, 0, 0, {})


@pytest.mark.parametrize("subject", dict(KEPT))
def test_a_kept_case_names_a_variant(subject):
    op, variant = subject.split("/")
    assert variant in [each.name for each in variants_of(op)]


def test_features_cross_the_largest_blocks():
    layouts = [draw.layout(Dice(seed), (1, 40, 2, 2), "f32") for seed in range(600)]
    for block in (128, 256):
        assert any(each.format.endswith(f"fsv{block}") and each.padding[1][0] + 40 > block for each in layouts)
