"""A report as JSON. One device's has version 1, and a cluster's version 2."""

import dataclasses
import json
from pathlib import Path
from typing import Any, get_type_hints

from layouts import ArgumentError
from validation.reporting.outcome import Environment, Example, Outcome, Report, Resumption, Row
from validation.runner.ledger import Ledger

_FORMAT = "samebits-report"
_ONE_DEVICE, _CLUSTER = 1, 2
_ABSENT = "left_out", "unopened"


def as_json(report: Report) -> str:
    outcomes = [dataclasses.asdict(each) for each in report.outcomes]
    if report.is_of_cluster:
        totals = {name: getattr(report, name) for name in ("passed", "interrupted", "cases", "seconds", *_ABSENT)}
        document = {"format": _FORMAT, "version": _CLUSTER, **totals, "devices": outcomes}
    else:
        del outcomes[0]["workers"]
        document = {"format": _FORMAT, "version": _ONE_DEVICE, **outcomes[0]}
    if resumption := report.resumption:
        ledgers = [each.to_json() for each in resumption.ledgers]
        document["resume"] = {"code": resumption.code, "arguments": resumption.arguments, "ledgers": ledgers}
    return json.dumps(document, indent=1) + "\n"


def read_report(path: Path) -> Report:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != _FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["version"]) not in (_ONE_DEVICE, _CLUSTER):
            raise ArgumentError(f"{path} is a report of version {version!r}; upgrade samebits, which reads 1 and 2")
        outcomes = [_outcome(each) for each in (document["devices"] if version == _CLUSTER else [document])]
        resumption = _resumption(document["resume"], len(outcomes)) if "resume" in document else None
        left_out, unopened = (list(map(str, document.get(name, ()))) for name in _ABSENT)
        return Report(outcomes, version == _CLUSTER, left_out, unopened, resumption)
    except ArgumentError:
        raise
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ArgumentError(f"{path} is not a whole report ({reason}); use one from --json") from None


def _outcome(stored: dict[str, Any]) -> Outcome:
    rows = [_made(Row, row, failures=[_made(Example, each) for each in row["failures"]]) for row in stored["rows"]]
    parts = {"environment": _made(Environment, stored["environment"]), "workers": dict(stored.get("workers", {}))}
    return _made(Outcome, stored, rows=rows, seconds=float(stored["seconds"]), **parts)


def _made(kind: Any, stored: dict[str, Any], **parts: Any) -> Any:
    for name, hint in get_type_hints(kind).items():
        if name not in parts and not isinstance(parts.setdefault(name, stored[name]), hint):
            raise ValueError(f"its {name} is {stored[name]!r}")
    return kind(**parts)


def _resumption(stored: dict[str, Any], devices: int) -> Resumption:
    if len(stored["ledgers"]) != devices:
        raise ValueError("its parts do not fit together")
    ledgers = list(map(Ledger.from_json, stored["ledgers"]))
    return Resumption(str(stored["code"]), list(map(str, stored["arguments"])), ledgers)
