"""Sums up the sweeps of a run, for the terminal and for docs/performance.md."""

import re
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.sweeps.catalog import SWEEPS
from benchmarks.sweeps.problem import Sweep
from benchmarks.table import Row, speedup

Run = dict[str, Any]

_PLACE = re.compile(r"(?<=<!-- sweeps -->\n).*?(?=<!-- end of sweeps -->)", re.DOTALL)
_TICKS = (0.125, 0.25, 0.5, 1, 2, 4, 8)
_LARGE_MATMUL = 2 * 4096**3  # operations


def _rows(run: Run, sweep: Sweep) -> list[Row]:
    return [row for row in run["sweeps"] if row["id"].startswith(sweep.id) and row["peers"]]


def summaries(run: Run) -> list[dict[str, str]]:
    """By column, for each sweep with a figure. A problem that failed or was not run shows in the count."""

    def summary(name: str, title: str, rows: list[Row], count: int, target: str) -> dict[str, str]:
        worst = min(rows, key=speedup)
        return {
            "Id": name,
            "Sweep": title,
            "Problems": str(count) if len(rows) == count else f"{len(rows)} of {count}",
            "Mean": f"{geometric_mean(map(speedup, rows)):.2f}x",
            "Worst": f"{speedup(worst):.2f}x",
            "PyTorch ahead in": str(sum(speedup(row) < 1 for row in rows)),
            "Worst problem": worst["title"],
            "Target": target,
        }

    lines = []
    for sweep in SWEEPS:
        if rows := _rows(run, sweep):
            lines.append(summary(sweep.id, sweep.title, rows, sweep.size, f"{sweep.mean}x; {sweep.worst}x"))
        if rows and sweep.id == "W1":
            titles = {each.title for each in sweep.problems(run["seed"]) if each.work[0] >= _LARGE_MATMUL}
            if large := [row for row in rows if row["title"] in titles]:
                lines.append(summary("W1", "of those, from 4096^3 up", large, len(titles), "1.0x"))
    return lines


def _chart(run: Run, path: Path) -> None:
    measured = [(sweep, rows) for sweep in SWEEPS if (rows := _rows(run, sweep))]
    figure = Figure(figsize=(7, 0.6 + 1.9 * len(measured)), layout="constrained")
    panels = figure.subplots(len(measured), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (sweep, rows) in zip(panels, measured, strict=True):
        axes.scatter([min(row["peers"].values()) for row in rows], list(map(speedup, rows)), s=14, color="#2a6f97")
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", yscale="log")
        axes.set_title(f"{sweep.id}: {sweep.title}", fontsize=9, loc="left")
    low, high = panels[0].get_ylim()
    panels[0].set_yticks(_TICKS, [f"{tick}x" for tick in _TICKS])
    panels[0].set_ylim(min(low, 0.5), max(high, 2))
    panels[0].yaxis.set_minor_formatter(NullFormatter())
    panels[-1].set_xlabel("size of the problem: the peer's time in microseconds")
    figure.supylabel("times as fast as the peer", fontsize=10)
    figure.suptitle(f"{run['hardware']}, seed {run['seed']}", fontsize=10)
    figure.savefig(path, dpi=110)


def publish(run: Run, docs: Path) -> None:
    lines = summaries(run) if run.get("sweeps") else []
    if not lines:
        raise SystemExit("the file has no sweeps with peers; run the benchmarks with --seed")
    columns = [name for name in lines[0] if name != "Target"]
    table = [columns, ["---"] * len(columns), *([line[name] for name in columns] for line in lines)]
    parts = [
        f"{run['hardware']}, PyTorch {run['torch']}, seed {run['seed']}:",
        "\n".join(f"| {' | '.join(cells)} |" for cells in table),
        "![Speed-up against the size of the problem](sweeps.png)\n",
    ]
    page = docs / "performance.md"
    before, after = _PLACE.split(page.read_text())
    _chart(run, docs / "sweeps.png")
    page.write_text(before + "\n\n".join(parts) + after)
