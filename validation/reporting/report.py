"""A report for people, and as JUnit XML."""

import dataclasses
import re
from xml.etree import ElementTree

from rich.console import Console
from rich.table import Table
from rich.text import Text

from layouts.text import printable
from validation.reporting.outcome import Outcome, Report, Row

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # compilers colour their messages


def print_table(console: Console, report: Report) -> None:
    table = _ops_against_devices(console, report) if report.is_of_cluster else _one_device(report.outcomes[0])
    console.print(table)


def _one_device(outcome: Outcome) -> Table:
    table = Table("op", "variant", "cases", "programs", "failed", "note", box=None)
    for row in outcome.rows:
        cells = row.op, row.variant, row.cases, row.programs or "", row.failed, row.note
        table.add_row(*(Text(printable(str(cell))) for cell in cells), style="red" if row.failed else None)
    return table


def _ops_against_devices(console: Console, report: Report) -> Table:
    """Devices have long names, so the columns have numbers."""
    cells: dict[tuple[str, str, str | None], list[Text]] = {}
    for number, outcome in enumerate(report.outcomes):
        workers = f"{len(outcome.workers)} worker{'s' * (len(outcome.workers) != 1)}"
        legend = f"device {number + 1}: {outcome.environment.kind}; {outcome.cases} cases on {workers}"
        console.print(printable(legend), soft_wrap=True)
        for row in outcome.rows:
            cells.setdefault((row.op, row.variant, row.kernel), [Text("-")] * len(report.outcomes))[number] = _cell(row)
    for reason in report.left_out:
        console.print(printable(f"left out {reason}"), soft_wrap=True)
    for reason in report.unopened:
        console.print(printable(f"could not open {reason}"), style="red", soft_wrap=True)
    table = Table("op", "variant", *(f"device {number + 1}" for number in range(len(report.outcomes))), box=None)
    for (op, variant, _), row_cells in cells.items():
        table.add_row(Text(printable(op)), Text(printable(variant)), *row_cells)
    return table


def _cell(row: Row) -> Text:
    if row.failed:
        return Text(f"{row.failed} of {row.cases} FAILED", "red")
    return Text(printable(f"{row.cases}, {row.note}") if row.status == "short" else str(row.cases or "-"))


def print_failures(console: Console, report: Report) -> None:
    for outcome in report.outcomes:
        place = f" on {outcome.environment.kind}" if report.is_of_cluster else ""
        for row, example in ((each, one) for each in outcome.rows for one in each.failures):
            console.print("\n" + printable(f"FAILED {row.op} {row.variant}{place}"), style="bold red", soft_wrap=True)
            lines = str(example).expandtabs().splitlines()
            console.print("\n".join(f"  {printable(line)}" for line in lines), soft_wrap=True)


def as_junit(report: Report) -> str:
    """A suite for each device, with a test case for each row."""
    root = ElementTree.Element("testsuites")
    root.extend(_suite(each, report.is_of_cluster) for each in report.outcomes)
    if report.left_out:
        root.append(_suite_of_absent("left out", report.left_out, "skipped"))
    if report.unopened:
        root.append(_suite_of_absent("unopened", report.unopened, "error"))
    for suite in root:
        for total, path in {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}.items():
            suite.set(total, str(len(suite.findall(f"testcase{path}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_XML.sub("?", ElementTree.tostring(root, "unicode"))}\n'


def _suite(outcome: Outcome, is_of_cluster: bool) -> ElementTree.Element:
    name = str(outcome.environment.kind) if is_of_cluster else "samebits-validate"
    suite = ElementTree.Element("testsuite", name=name, time=str(outcome.seconds))
    properties = ElementTree.SubElement(suite, "properties")
    for key, value in dataclasses.asdict(outcome.environment).items():
        ElementTree.SubElement(properties, "property", name=key, value=str(value))
    suite.extend(_test_case(row) for row in outcome.rows)
    if outcome.interrupted:
        case = ElementTree.SubElement(suite, "testcase", classname="campaign", name="finished")
        ElementTree.SubElement(case, "error", message="interrupted")
    for case in suite.findall("testcase") if is_of_cluster else ():  # some readers merge equal names across suites
        case.set("name", f"{case.get('name')} on {name}")
    return suite


def _suite_of_absent(name: str, reasons: list[str], verdict: str) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", name=name)
    for reason in reasons:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=reason.partition(": ")[0])
        ElementTree.SubElement(case, verdict, message=reason)
    return suite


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
