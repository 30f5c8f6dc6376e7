"""Results add up only if they come from the same code, which a version number alone does not show."""

import hashlib
from functools import cache
from pathlib import Path

import samebits

PACKAGES = ("gpu", "layouts", "opspec", "refimpl", "samebits", "validation")


@cache
def code_identity() -> str:
    """The version, and a hash of the sources that is the same for a wheel and for a clone on any system."""
    root, digest = Path(samebits.__file__).parents[1], hashlib.sha256()
    paths = (path for name in PACKAGES for path in (root / name).rglob("*") if path.suffix in (".py", ".cl", ".h"))
    for name in sorted(path.relative_to(root).as_posix() for path in paths if path.stem.isidentifier()):
        digest.update(f"{name}\0{(root / name).read_text(encoding='utf-8')}\0".encode())
    return f"{samebits.__version__} (sources {digest.hexdigest()[:12]})"
