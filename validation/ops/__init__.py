"""One module per op, with:

- `families(dice)`: the kinds of case to draw. A family fixes what kernels compile in, so it costs few builds.
- `oracle(problem, inputs)`: per output an exact array, or an `Estimate` of the value before the post-ops.
- `DEFINITION`, if the CPU kernel is tuned: the module of `refimpl` with its plain loops, `evaluate(problem, inputs)`,
  and their cost, `work(problem)`.
- `parts(problem, inputs)`, optionally: smaller calls that must give parts of the output, bit for bit.
- `huge(dice)`, optionally: cases past 2^31 elements.
"""

import importlib
import pkgutil
from typing import Any


def op_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


def cases_module(op_name: str) -> Any:
    return importlib.import_module(f"{__name__}.{op_name}")
