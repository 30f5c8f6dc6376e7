"""What a model will do for one set of input shapes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from layouts import Layout
from layouts.dtypes import FLOATS
from layouts.text import printable
from samebits.ir.steps import Step
from samebits.passes import SWITCHES
from samebits.runtime.executable import Executable
from samebits.runtime.tables import size_text, table_text
from samebits.runtime.targets import Target


@dataclass(frozen=True)
class Row:
    """One step of a plan."""

    node: str
    op: str
    variant: str  # empty where nothing is launched
    inputs: tuple[Layout, ...]  # constants aside
    outputs: tuple[Layout, ...]
    post: tuple[str, ...]
    fused: tuple[str, ...]  # the other nodes whose work it does
    launches: int
    memory: str  # where its output lies
    scratch_bytes: int
    is_specialized: bool
    notes: tuple[str, ...]
    warning: str | None  # why a general kernel is used
    seconds: float | None


@dataclass(frozen=True)
class Report:
    rows: tuple[Row, ...]
    removed: tuple[tuple[str, str], ...]  # nodes that were folded or skipped, each with the reason
    enabled: tuple[str, ...]
    pool_bytes: int  # what this shape needs of the pool
    is_preallocated: bool
    advice: tuple[str, ...] = ()  # the settings that would use idle tensor cores

    @property
    def launches(self) -> int:
        return sum(row.launches for row in self.rows)

    @property
    def warnings(self) -> list[str]:
        slow = (row for row in self.rows if row.warning is not None)
        return [printable(f"{row.node} runs on a general kernel: {row.warning}") for row in slow]

    def __str__(self) -> str:
        is_timed = any(row.seconds for row in self.rows)
        header = ["#", "op", "variant", *["us"] * is_timed, "reads", "writes", "memory", "node"]
        table = table_text(header, [_cells(number, row, is_timed) for number, row in enumerate(self.rows)])
        head, *body = table.split("\n")
        lines = [head]
        for row, line in zip(self.rows, body, strict=False):
            details = [f"post-ops: {', '.join(row.post)}"] * bool(row.post)
            details += [f"fused: {', '.join(row.fused)}"] * bool(row.fused)
            lines += [line, *(f"      {detail}" for detail in (*details, *row.notes))]
        lines += [f"{node}: {reason}" for node, reason in self.removed]
        total = f", {sum(row.seconds or 0 for row in self.rows) * 1e6:,.0f} us" if is_timed else ""
        memory = size_text(self.pool_bytes) + " of pooled memory" + ", allocated at build time" * self.is_preallocated
        lines.append(f"{self.launches} launches{total}; {memory}")
        off = [name for name in SWITCHES if name not in self.enabled]
        lines.append(f"on: {', '.join(self.enabled) or 'nothing'}; off: {', '.join(off) or 'nothing'}")
        lines += [f"advice: {each}" for each in self.advice]
        return "\n".join([*map(printable, lines), *(f"warning: {warning}" for warning in self.warnings)])


def report(
    executable: Executable,
    target: Target,
    enabled: Collection[str],
    is_preallocated: bool,
    seconds: Mapping[Step, float],
    precision: str | None,
) -> Report:
    trace, sizes = executable.trace, dict[int, int]()
    for need in executable.needs:
        number = executable.slots[need.key].number
        sizes[number] = max(sizes.get(number, 0), need.nbytes)
    rows = tuple(_row(step, executable, target, seconds.get(step)) for step in trace.steps)
    removed = tuple(dict.fromkeys(trace.removed))
    switches = tuple(name for name in SWITCHES if name in enabled)
    return Report(
        rows, removed, switches, sum(sizes.values()), is_preallocated, _advice(trace.steps, target, precision)
    )


def _advice(steps: Sequence[Step], target: Target, precision: str | None) -> tuple[str, ...]:
    products = [step.problem() for step in steps if step.is_compute_bound]
    idle = Counter[str]()
    for problem in products:
        dtype = problem.inputs[0].dtype
        is_kept_wide = dtype == "f32" and precision is not None
        if dtype not in FLOATS or problem.op.accumulate != "fma" or is_kept_wide:
            continue
        if target.suits_tensor_cores(problem, "f16" if dtype == "f32" else dtype):
            idle['precision="f16" (or "bf16") and ' * (dtype == "f32") + 'accumulate="hopper"'] += 1
        elif target.suits_tensor_cores(problem, "i8"):
            idle["a model that is quantized to INT8"] += 1
    return tuple(
        f"tensor cores sit idle in {count} of {len(products)} products; {way} would use them, with other bits"
        for way, count in idle.items()
    )


def _row(step: Step, executable: Executable, target: Target, seconds: float | None) -> Row:
    speed = target.speed(step.problem()) if step.launches else None
    root = step.output.root
    slot = executable.slots.get(root)
    owner = "input" if root in executable.trace.inputs.values() else "constant" if root.constant else "output"
    failure = executable.unspecialized.get(step)
    remarks = filter(None, map(executable.trace.remarks.get, (step.name, *step.fused)))
    chosen = target.notes_on(executable.plans[step]) if step.launches else []
    return Row(
        node=step.name,
        op=step.op.name,
        variant=executable.plans[step].variant if step.launches else "",
        inputs=tuple(value.layout for value in step.inputs if value.constant is None),
        outputs=tuple(value.layout for value in step.outputs),
        post=tuple(each.name for each in step.post),
        fused=tuple(step.fused),
        launches=executable.launch_counts.get(step, 0),
        memory=f"{size_text(root.layout.nbytes)}, {owner if slot is None else f'buffer {slot.number}'}",
        scratch_bytes=executable.scratch_bytes.get(step, 0),
        is_specialized=step in executable.specialized,
        notes=(*remarks, *step.notes, *chosen, *([f"not specialized: {failure}"] if failure else [])),
        warning=speed.reason if speed and speed.is_general else None,
        seconds=seconds,
    )


def _cells(number: int, row: Row, is_timed: bool) -> list[object]:
    reads = ", ".join(dict.fromkeys(f"{layout.dtype} {layout.format}" for layout in row.inputs))
    writes = ", ".join(f"{y.dtype} {list(y.shape)} {y.format}{' (padded)' * y.is_padded}" for y in row.outputs)
    variant = (row.variant or "no launch") + " (specialized)" * row.is_specialized
    memory = row.memory + (f" + {size_text(row.scratch_bytes)} scratch" if row.scratch_bytes else "")
    time = [f"{row.seconds * 1e6:,.1f}" if row.seconds else ""] * is_timed
    return [number, row.op, variant, *time, reads, writes, memory, row.node]
