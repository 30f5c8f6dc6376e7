"""Reads mutations.txt: bugs to plant, at least one in each kernel file."""

import re
from pathlib import Path
from typing import NamedTuple

_ENTRY = re.compile(r"^([\w.]+)(?:#(\d+))? \| (\S+) \| (.+)\n- (.+)\n\+ ?(.*)$", re.MULTILINE)


class Mutation(NamedTuple):
    file: str
    occurrence: int  # from 1
    subject: str  # OP/VARIANT, "self-test" or "probes"
    bug: str
    before: str
    after: str

    @property
    def needs_oclgrind(self) -> bool:
        """Without a barrier, results may well be right."""
        return self.before.startswith("barrier(")

    def applied(self, source: str) -> str:
        """White space does not count, so that a formatter may move it."""
        pattern = r"(?:\s|\\\n)*".join(map(re.escape, re.findall(r"\w+|\S", self.before)))
        matches = list(re.finditer(pattern, source))
        if len(matches) < self.occurrence:
            raise LookupError(f"{self.file} no longer holds {self.before!r}; update validation/proof/mutations.txt")
        start, end = matches[self.occurrence - 1].span()
        return source[:start] + self.after + source[end:]


MUTATIONS = [
    Mutation(file, int(occurrence or 1), *rest)
    for file, occurrence, *rest in _ENTRY.findall(Path(__file__).with_suffix(".txt").read_text(encoding="utf-8"))
]
