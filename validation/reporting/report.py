"""An outcome for people, as JSON and as JUnit XML."""

import dataclasses
import json
import re
from xml.etree import ElementTree

from rich.console import Console
from rich.table import Table
from rich.text import Text

from validation.reporting.outcome import Outcome, Row

_JSON_VERSION = 1
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # compilers colour their messages


def print_table(console: Console, outcome: Outcome) -> None:
    table = Table("op", "variant", "cases", "programs", "failed", "note", box=None)
    for row in outcome.rows:
        cells = row.op, row.variant, row.cases, row.programs or "", row.failed, row.note
        table.add_row(*(Text(str(cell)) for cell in cells), style="red" if row.failed else None)
    console.print(table)


def print_failures(console: Console, outcome: Outcome) -> None:
    for row in outcome.rows:
        for example in row.failures:
            console.print(f"\nFAILED {row.op} {row.variant}", style="bold red", markup=False)
            console.print("\n".join(f"  {line}" for line in str(example).splitlines()), markup=False, soft_wrap=True)


def as_json(outcome: Outcome) -> str:
    document = {"format": "samebits-report", "version": _JSON_VERSION} | dataclasses.asdict(outcome)
    return json.dumps(document, indent=1) + "\n"


def as_junit(outcome: Outcome) -> str:
    """One suite, with a test case for each row."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="samebits-validate", time=str(outcome.seconds))
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in dataclasses.asdict(outcome.environment).items():
        ElementTree.SubElement(properties, "property", name=name, value=str(value))
    suite.extend(_test_case(row) for row in outcome.rows)
    if outcome.interrupted:
        case = ElementTree.SubElement(suite, "testcase", classname="campaign", name="finished")
        ElementTree.SubElement(case, "error", message="interrupted")
    for total, path in {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}.items():
        suite.set(total, str(len(suite.findall(f"testcase{path}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_XML.sub("?", ElementTree.tostring(root, "unicode"))}\n'


def _test_case(row: Row) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=row.op, name=row.variant)
    if row.status == "failed":
        failure = ElementTree.SubElement(case, "failure", message=f"{row.failed} of {row.cases} cases failed")
        failure.text = "\n\n".join(map(str, row.failures))
    elif row.status == "short":
        ElementTree.SubElement(case, "failure", message=f"{row.cases} cases: {row.note}")
    elif row.status == "skipped":
        ElementTree.SubElement(case, "skipped", message=row.note or "no case applied to it")
    ElementTree.SubElement(case, "system-out").text = f"{row.cases} cases"
    return case
