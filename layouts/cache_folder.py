"""Where the project keeps what it can make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    chosen = os.environ.get("SAMEBITS_CACHE")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(home, "samebits")
