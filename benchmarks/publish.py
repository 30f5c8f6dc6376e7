"""`python -m benchmarks.publish FILE...`: makes the tables and chart of docs/performance.md from `--json` output."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.table import TEXT_COLUMNS, Row, cells, in_order, speedup

_DOCS = Path(__file__).parents[1] / "docs"
_TABLES = re.compile(r"(?<=<!-- table -->\n)(.*?)(?=<!-- end -->)", re.DOTALL)
_SECTION = re.compile(r"^### (?P<hardware>[^\n]*), PyTorch .*?(?=^### |\Z)", re.DOTALL | re.MULTILINE)
_TICKS = (0.1, 0.25, 0.5, 1, 2, 4, 8)

Run = dict[str, Any]


def main(paths: list[str], docs: Path = _DOCS) -> None:
    """Of a row in several files, the last counts. Hardware that is in no file keeps its table as it is."""
    runs: dict[str, list[Run]] = defaultdict(list)
    for run in (json.loads(Path(path).read_text()) for path in paths):
        runs[run["hardware"]].append(run)
    page = docs / "performance.md"
    before, tables, after = _TABLES.split(page.read_text())
    sections = {match["hardware"]: match[0].rstrip() for match in _SECTION.finditer(tables)}
    sections |= {hardware: _section(hardware, each) for hardware, each in runs.items()}
    page.write_text(before + "\n\n".join(sections.values()) + "\n" + after)
    if (hardware := next(iter(sections))) in runs:
        rows = [row for row in in_order(_rows(runs[hardware]).values()) if row["peers"] and row["target"]]
        _chart(hardware, rows, docs / "performance.png")


def _rows(runs: list[Run]) -> dict[str, Row]:
    return {row["id"]: row for run in runs for row in run["rows"]}


def _section(hardware: str, runs: list[Run]) -> str:
    rows = _rows(runs)
    if not rows:
        raise SystemExit(f"the files have no rows for {hardware}")
    lines = cells(rows.values())
    rule = "|" + "".join("---|" if name in TEXT_COLUMNS else "--:|" for name in lines[0])
    header, *body = (f"| {' | '.join(line)} |" for line in (lines[0], *(each.values() for each in lines)))
    text = "\n".join([f"### {hardware}, PyTorch {runs[-1]['torch']}", "", header, rule, *body])
    measured = {name for run in runs for name in run["measured"]}
    missing = dict.fromkeys(name for run in runs for name in run["missing"] if name not in measured)
    return f"{text}\n\nNot measured: {', '.join(missing)}." if missing else text


def _chart(hardware: str, rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(7, 1 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if (row["reached"] or 1) >= 1 else "#e09f3e" for row in rows]
    axes.barh([row["id"] for row in rows], [speedup(row) - 1 for row in rows], left=1, color=colours)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(rows), -1), xlabel="times as fast as the peer (amber: short of its target)")
    axes.set_xticks(_TICKS, list(map(str, _TICKS)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", labelsize=7)
    axes.set_title(hardware, fontsize=10)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1:])
