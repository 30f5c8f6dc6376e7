"""The rows of a `--json` file as cells, for the terminal and for the manual."""

from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]

_FAMILY_ORDER = "ENYLRMTSCGAKP"


def in_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (_FAMILY_ORDER.find(row["id"][0]) % 99, row["id"][1]))


def speedup(row: Row) -> float:
    return min(row["peers"].values()) / row["ours"]


def cells(rows: Iterable[Row]) -> list[dict[str, str]]:
    """By column. A column that no row has a figure for is left out."""
    lines = [_cells(row) for row in in_order(rows)]
    return [{name: cell for name, cell in line.items() if any(each[name] for each in lines)} for line in lines]


def _cells(row: Row) -> dict[str, str]:
    uncaptured = row["uncaptured"]
    peers = ", ".join(name for name in row["peers"] if name in uncaptured)
    return {
        "Id": row["id"],
        "Workload": row["title"],
        "Variant": row["variant"],
        "Ours": _figure(row["ours"]) + (" (no graph)" if "ours" in uncaptured else ""),
        "Plain": _figure(row["plain"]),
        "Portable": _figure(row["portable"]),
        "Peer": _figure(min(row["peers"].values(), default=None)) + (f" ({peers}: no graph)" if peers else ""),
        "Floor": _figure(row["floor"]),
        "Top/s": _figure(row["tera_ops"]),
        "Speed-up": f"{speedup(row):.2f}x" if row["peers"] else "",
        "Target": row["target"],
        "Reached": f"{row['reached']:.0%}" if row["reached"] else "",
    }


def _figure(x: float | None) -> str:
    return "" if not x or x < 0.1 else f"{x:,.0f}" if x >= 100 else f"{x:.3g}"
