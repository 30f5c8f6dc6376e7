"""`python -m benchmarks.publish FILE...`: makes the tables and charts of docs/performance.md from `--json` output."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.sweeps import report
from benchmarks.table import Row, cells, in_order, speedup

_DOCS = Path(__file__).parents[1] / "docs"
_TICKS = (0.5, 1, 2, 4, 8)
_FIGURES = ("Ours", "Plain", "Peer", "Speed-up")
_FOR_TUNING = re.compile(r"N2|T.*-(equal|8bit)$")
_PARTS = {"models": "NYEL", "ops": "RMTSCGA", "poses": "P"}  # of a GPU's rows, by the first letter of their ids

Run = dict[str, Any]


def main(paths: list[str], docs: Path = _DOCS) -> None:
    """Of a row in several files, the last counts. A part of the page for which no file has a row stays as it is."""
    runs = [json.loads(Path(path).read_text()) for path in paths]
    on_cpu = [run for run in runs if " CPU, " in run["hardware"]]
    on_gpu = [run for run in runs if run not in on_cpu]
    parts = {name: [row for row in _rows(on_gpu) if row["id"][0] in letters] for name, letters in _PARTS.items()}
    tables = {name: _table(on_gpu[-1], rows) for name, rows in parts.items() if rows}
    if on_cpu:  # one table for each number of threads
        alike = {run["hardware"]: [each for each in on_cpu if each["hardware"] == run["hardware"]] for run in on_cpu}
        tables["cpu"] = "\n".join(_table(each[-1], rows) for each in alike.values() if (rows := _rows(each)))
    page = docs / "performance.md"
    text = page.read_text()
    for name, table in tables.items():
        if table:
            before, after = re.split(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end of {name} -->)", text)
            text = before + table + after
    page.write_text(text)
    if compared := [row for row in parts["models"] if row["peers"]]:
        _chart(on_gpu[-1]["hardware"], compared, docs / "performance.png")
    for run in on_gpu:
        if run["sweeps"]:
            report.publish(run, docs)
    measured = {name for run in runs for name in run["measured"]}
    if missing := dict.fromkeys(name for run in runs for name in run["missing"] if name not in measured):
        print(f"not measured: {', '.join(missing)}", file=sys.stderr)


def _rows(runs: list[Run]) -> list[Row]:
    latest = {row["id"]: row for run in runs for row in run["rows"] if not _FOR_TUNING.match(row["id"])}
    return in_order(latest.values())


def _table(run: Run, rows: list[Row]) -> str:
    """A speed-up is bold where the peer is ahead."""
    lines = cells(rows)
    for row, line in zip(rows, lines, strict=True):
        if row["peers"] and round(speedup(row), 2) < 1:
            line["Speed-up"] = f"**{line['Speed-up']}**"
    columns = ["Id", "Workload", *(name for name in _FIGURES if name in lines[0])]
    rule = "|" + "".join("--:|" if name in _FIGURES else "---|" for name in columns)
    header, *body = (f"| {' | '.join(each)} |" for each in (columns, *([line[c] for c in columns] for line in lines)))
    return "\n".join([f"{run['hardware']}, PyTorch {run['torch']}:", "", header, rule, *body, ""])


def _chart(hardware: str, rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(7, 1 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if speedup(row) >= 1 else "#e09f3e" for row in rows]
    axes.barh([row["id"] for row in rows], [speedup(row) - 1 for row in rows], left=1, color=colours)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(rows), -1), xlabel="times as fast as PyTorch")
    axes.set_xticks(_TICKS, list(map(str, _TICKS)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", labelsize=8)
    axes.set_title(f"Whole models, {hardware}", fontsize=10)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1:])
