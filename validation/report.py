"""Prints a campaign's table and its failures."""

import shlex

from rich.console import Console
from rich.table import Table

from gpu.choice import traits_for, variants_of, why_unsupported
from validation.batch import FRESH, REFERENCE, Failure
from validation.campaign import Campaign

_FAILURES_SHOWN = 2  # for each variant


def print_report(console: Console, campaign: Campaign) -> None:
    table = Table("op", "variant", "cases", "programs", "failed", "note", box=None)
    for op, tally in campaign.tallies.items():
        notes = {REFERENCE: "against the oracle", **_variant_notes(campaign, op), FRESH: "into recycled buffers"}
        for name, note in notes.items():
            counts = tally.cases[name], len(tally.programs.get(name, ())) or "", tally.failed[name]
            table.add_row(op, name, *map(str, counts), note, style="red" if tally.failed[name] else None)
    console.print(table)
    for tally in campaign.tallies.values():
        for name in tally.failed:
            failures = sorted((f for f in tally.failures if f.variant == name), key=lambda f: len(f.replay))
            for failure in failures[:_FAILURES_SHOWN]:
                print_failure(console, failure, campaign.settings.device)


def print_failure(console: Console, failure: Failure, device: str | None) -> None:
    option = f" --device {shlex.quote(device)}" if device else ""
    lines = failure.problem, failure.fault.rstrip(), f"samebits-validate{option} --replay {failure.replay}"
    console.print(f"\nFAILED {failure.op} {failure.variant}", style="bold red", markup=False)
    console.print("\n".join(f"  {line}" for line in lines), markup=False, soft_wrap=True)


def _variant_notes(campaign: Campaign, op: str) -> dict[str, str]:
    notes = {}
    for variant in variants_of(op):
        if reason := why_unsupported(variant, campaign.traits):
            notes[variant.name] = f"the device cannot run it: {reason}"
        elif variant.name in campaign.short_of_cases(op):
            notes[variant.name] = "TOO FEW CASES" if campaign.tallies[op].cases[variant.name] else "NEVER REACHED"
        elif variant.ptx is not None and not traits_for(variant, campaign.traits).sm:
            notes[variant.name] = "the device cannot run its PTX: portable bodies ran"
        else:
            notes[variant.name] = ""
    return notes
