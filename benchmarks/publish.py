"""`python -m benchmarks.publish FILE...`: makes the table and chart of docs/performance.md from `--json` output."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

_DOCS = Path(__file__).parents[1] / "docs"
_TABLE = re.compile(r"(<!-- table -->\n).*?(<!-- end -->)", re.DOTALL)
_FAMILY_ORDER = "RMTSCGNY"
_TICKS = (0.1, 0.25, 0.5, 1, 2, 4, 8)

Row = dict[str, Any]


def main(paths: list[str]) -> None:
    by_hardware: dict[str, dict[str, Row]] = {}
    for run in (json.loads(Path(path).read_text()) for path in paths):
        rows = by_hardware.setdefault(f"{run['hardware']}, PyTorch {run['torch']}", {})
        rows.update((row["id"], row) for row in run["rows"])
    lines = ["| Id | Workload | Variant | Ours | Portable | Peer | Floor | Top/s | Speed-up | Target | Reached |"]
    lines.append("|---|---|---|--:|--:|--:|--:|--:|--:|---|--:|")
    for hardware, rows in by_hardware.items():
        lines += [f"| | **{hardware}** |{' |' * 9}", *map(_line, _in_order(rows))]
    page = _DOCS / "performance.md"
    page.write_text(_TABLE.sub(lambda match: match[1] + "\n".join(lines) + "\n" + match[2], page.read_text()))
    hardware, rows = next(iter(by_hardware.items()))
    _chart(hardware, [row for row in _in_order(rows) if row["peers"] and row["target"]])


def _in_order(rows: dict[str, Row]) -> list[Row]:
    return sorted(rows.values(), key=lambda row: (_FAMILY_ORDER.find(row["id"][0]) % 99, row["id"][1]))


def _speedup(row: Row) -> float:
    return min(row["peers"].values()) / row["ours"]


def _line(row: Row) -> str:
    times = row["ours"], row["portable"], min(row["peers"].values(), default=None), row["floor"], row["tera_ops"]
    figures = ["" if not x or x < 0.1 else f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in times]
    speedup = f"{_speedup(row):.2f}x" if row["peers"] else ""
    reached = f"{row['reached']:.0%}" if row["reached"] else ""
    return f"| {' | '.join([row['id'], row['title'], row['variant'], *figures, speedup, row['target'], reached])} |"


def _chart(hardware: str, rows: list[Row]) -> None:
    figure = Figure(figsize=(7, 1 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if (row["reached"] or 1) >= 1 else "#e09f3e" for row in rows]
    axes.barh([row["id"] for row in rows], [_speedup(row) - 1 for row in rows], left=1, color=colours)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(rows), -1), xlabel="times as fast as the peer (amber: short of its target)")
    axes.set_xticks(_TICKS, list(map(str, _TICKS)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", labelsize=7)
    axes.set_title(hardware, fontsize=10)
    figure.savefig(_DOCS / "performance.png", dpi=110)


if __name__ == "__main__":
    main(sys.argv[1:])
