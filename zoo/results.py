"""What became of an entry."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Result:
    name: str
    status: Literal["built", "passed", "failed", "not run"]
    reason: str = ""
    files: str = ""  # the SHA-256 of the model's files and inputs. Outputs are comparable only where it is equal.
    hashes: dict[str, str] = field(default_factory=dict)  # of all outputs, by run
    device: str = ""
    peer: str = ""
    distance: float | None = None  # from the peer's outputs
    cosines: dict[str, float] = field(default_factory=dict)  # with f32, by precision
    skipped: dict[str, str] = field(default_factory=dict)  # the runs that the file's meaning rules out, with the reason

    def __str__(self) -> str:
        parts = [f"{self.name:<24} {self.status:<7}", self.hashes.get("reference", "")[:16]]
        parts += [] if self.distance is None else [f"{self.distance:.1e} from {self.peer}"]
        parts += [f"{precision} cosine {cosine:.6f}" for precision, cosine in self.cosines.items()]
        parts += [f"on {self.device} too"] * bool(self.device)
        parts += [f"not {run}: {reason}" for run, reason in self.skipped.items()]
        return "  ".join(filter(None, [*parts, self.reason])).rstrip()
