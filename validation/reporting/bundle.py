"""A failure as a small JSON file that replays on another machine. It holds data only, never code."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from layouts import ArgumentError
from layouts.saving import replacing
from validation.reporting.outcome import Outcome

_FORMAT = "samebits-failure"
_VERSION = 1


class Bundle(NamedTuple):
    replay: str
    kernel: str | None
    origin: str  # what failed, and where


def save_bundles(folder: Path, outcome: Outcome) -> Iterator[Path]:
    """A file is named after its case and its device, so shards and later runs can share the folder."""
    environment = dataclasses.asdict(outcome.environment)
    for row in outcome.rows:
        for example in (each for each in row.failures if each.replay):
            subject = {"op": row.op, "variant": row.variant, "kernel": row.kernel}
            failure = {"problem": example.problem, "fault": example.fault, "replay": example.replay}
            document = {"format": _FORMAT, "version": _VERSION, **subject, **failure, "environment": environment}
            digest = hashlib.sha256(f"{example.replay} {outcome.environment.kind}".encode()).hexdigest()[:10]
            words = re.findall(r"[A-Za-z0-9_]+", f"{row.op} {row.variant} {digest}")
            path = folder / f"{'-'.join(words)}.json"
            with replacing(path) as file:
                file.write(f"{json.dumps(document, indent=1)}\n".encode())
            yield path


def read_bundle(path: Path) -> Bundle:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != _FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] != _VERSION:
            version = document["version"]
            raise ArgumentError(f"{path} is a bundle of version {version!r}; upgrade samebits, which reads {_VERSION}")
        found_on = "{device} {driver}".format_map(document["environment"]).strip()
        origin = f"{document['op']} {document['variant']} failed on {found_on}: {document['fault']}"
        return Bundle(str(document["replay"]), document["kernel"], origin)
    except ArgumentError:
        raise
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ArgumentError(f"{path} is not a whole failure bundle ({reason}); use one from --save-failures") from None
