"""Compiles every variant for GPUs that are not here.

python -m validation.proof.cross [--quick] [--targets A,B] [--configurations N] [OP or OP/VARIANT ...]

It fails on a build error, on too much local memory, and on an instruction that is known to change bits. It reports
register spills.
"""

import argparse
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import refimpl
from gpu.arch import DotProduct, nvidia
from gpu.runtime.choice import Choice, choose, variants_of, why_unsupported
from gpu.runtime.launch import Launch, Program, Traits, Variant
from gpu.runtime.probes import probes_for
from gpu.runtime.source import source_of
from validation.cases.case import Case
from validation.cases.dice import Dice
from validation.checks.variants import all_launches, families_of
from validation.ops import op_names
from validation.proof.cases import accepted, first_cases
from validation.proof.compilers import Compiled, CompileError, Job, MissingTool, for_amd, for_intel, for_nvidia
from validation.proof.main_problems import MAIN_PROBLEMS

_KB = 1024
_PORTABLE_LOCAL_MEMORY = 32 * _KB
_CASES_PER_FAMILY = 4

# An f16 result rounded once with the product before it, or toward zero; unfused multiply-adds; flushed subnormals.
_AMD_INEXACT = r"v_(fma|mad)_mix(lo|hi)_f16|v_cvt_pk_?rtz\w*|v_ma[cd]\w*_f32|float_denorm_mode_(32|16_64) [012]"
# Without a rounding mode, ptxas may fuse a product and a sum. The reciprocal's estimate is refined, and has a probe.
_NVIDIA_INEXACT = (
    r"(?<![\w.])(?!rcp\.approx\.ftz\.f32)\w[\w.]*\.(ftz|approx)\b[\w.]*|\bdiv\.full\S*|\b(add|sub|mul)\.f32"
)
_FLOAT_TENSOR_CORES = r"\bmma\.sync\S*f16\S*"


class Target(NamedTuple):
    name: str
    traits: Traits
    compile: Callable[[Job], Compiled]
    inexact: str = ""  # a pattern for the instructions that change bits


def _amd(name: str, compute_units: int, compile: Callable[[Job], Compiled]) -> Target:
    return Target(name, Traits(True, compute_units, 64 * _KB, 256, dot_product=DotProduct.AMD), compile, _AMD_INEXACT)


def _nvidia(capability: int, compute_units: int) -> Target:
    traits = Traits(True, compute_units, 48 * _KB, 1024, nvidia(capability), 4096, DotProduct.NVIDIA)
    inexact = _NVIDIA_INEXACT if traits.arch.accumulate else f"{_NVIDIA_INEXACT}|{_FLOAT_TENSOR_CORES}"
    return Target(f"sm_{capability}", traits, partial(for_nvidia, capability), inexact)


TARGETS = {
    each.name: each
    for each in (
        # Debian 12's compiler for Arc is older than cl_khr_integer_dot_product.
        Target("arc", Traits(True, 512, 64 * _KB, 1024), partial(for_intel, "acm-g10")),
        _amd("rdna3", 48, partial(for_amd, "gfx1100", "1030", 32)),
        _amd("cdna3", 304, partial(for_amd, "gfx942", "940", 64)),
        _nvidia(80, 108),
        _nvidia(86, 82),
        _nvidia(90, 132),
        _nvidia(120, 170),
    )
}
_QUICK_TARGETS = [name for name in TARGETS if name != "arc"]  # whose compiler takes ten times as long as the others


class Build(NamedTuple):
    target: Target
    launch: Launch
    subject: str  # OP/VARIANT
    main_problem: str = ""


class Result(NamedTuple):
    fault: str
    compiled: Compiled | None = None


def judge(target: Target, launch: Launch) -> Result:
    defines = dict(launch.program.defines)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(source_of(launch.program), launch.group_size, int(defines.get("RESIDENT", 0)), Path(folder))
        try:
            compiled = target.compile(job)
        except CompileError as error:
            return Result(f"it does not build: {error}")
    traits = target.traits
    room = traits.arch.local_memory or traits.local_memory if "PTX" in defines else _PORTABLE_LOCAL_MEMORY
    if compiled.local_memory > room:
        return Result(f"it needs {compiled.local_memory:,} bytes of local memory, and may have {room:,}", compiled)
    if target.inexact and (found := re.search(target.inexact, compiled.assembly)):
        return Result(f"it has {found[0]}, which changes bits", compiled)
    return Result("", compiled)


def builds_for(target: Target, wanted: Sequence[str], count: int) -> list[Build]:
    """The programs of the main problems, and then those of validation's cases, until each kernel has `count`."""
    builds: dict[Program, Build] = {}
    covered: dict[tuple[str, str], set[Program]] = defaultdict(set)
    for build in (*_main_builds(target), *_drawn_builds(target, wanted), *_probe_builds(target)):
        program = build.launch.program
        configurations = covered[program.file, build.launch.kernel]
        if (build.main_problem or len(configurations) < count) and _is_wanted(build.subject, wanted):
            configurations.add(program)
            builds.setdefault(program, build)
    return list(builds.values())


def one_of_each_kernel(targets: Sequence[Target], wanted: Sequence[str]) -> list[Build]:
    """The kernel files take turns among the targets that run them."""
    by_file: dict[str, dict[str, Build]] = {}
    for build in (build for target in targets for build in builds_for(target, wanted, 1)):
        by_file.setdefault(build.launch.program.file, {}).setdefault(build.target.name, build)
    return [[*builds.values()][turn % len(builds)] for turn, builds in enumerate(by_file.values())]


def _is_wanted(subject: str, wanted: Sequence[str]) -> bool:
    return not wanted or subject in wanted or subject.partition("/")[0] in wanted


def _main_builds(target: Target) -> Iterator[Build]:
    for name, problem in MAIN_PROBLEMS.items():
        choice = choose(problem, target.traits)
        yield from (Build(target, each, f"{problem.op.name}/{choice.variant}", name) for each in choice.launches)


def _probe_builds(target: Target) -> Iterator[Build]:
    yield Build(target, Launch(Program.of("selftest.cl", {}), "self_test", 1, ()), "the self-test")
    yield from (Build(target, each.launch, "probes", f"the probe of {each.name}") for each in probes_for(target.traits))


def _drawn_builds(target: Target, wanted: Sequence[str]) -> Iterator[Build]:
    for op in op_names():
        for variant in variants_of(op):
            subject = f"{op}/{variant.name}"
            is_native = variant.needs in (None, *target.traits.arch.features)
            if is_native and _is_wanted(subject, wanted) and not why_unsupported(variant, target.traits):
                for choice in _choices(op, variant, target.traits):
                    yield from (Build(target, launch, subject) for launch in all_launches(choice))


def _choices(op: str, variant: Variant, traits: Traits) -> list[Choice]:
    found = list(accepted(_few_cases(op), variant.name, traits)) or accepted(first_cases(op), variant.name, traits)
    return [choice for _, choice in found]


@cache
def _few_cases(op: str) -> list[Case]:
    families = list(enumerate(families_of(op, 0)))
    cases = (draw(Dice(0, op, family, number)) for number in range(_CASES_PER_FAMILY) for family, draw in families)
    return [case for case in cases if any(y.count for y in case.problem.outputs)]


def _line(build: Build, result: Result) -> str:
    """Empty for a program that is clean, spills nothing and serves no main problem."""
    program, compiled = build.launch.program, result.compiled
    title = f"{build.target.name}: {program.file} for {build.main_problem or build.subject}"
    if result.fault or compiled is None:
        return f"{title} FAILED: {result.fault}\n    with {' '.join(map('='.join, program.defines))}"
    if not build.main_problem and not compiled.spilled:
        return ""
    spills = f", SPILLS {compiled.spilled:,} bytes" if compiled.spilled else ""
    return f"{title}: {compiled.registers} registers, {compiled.local_memory:,} bytes of local memory{spills}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="make cross", description="Compiles every variant for other GPUs.")
    parser.add_argument("names", nargs="*", metavar="OP[/VARIANT]", help="default: all")
    parser.add_argument("--targets", metavar="A,B", help=f"some of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--configurations", type=int, default=2, metavar="N", help="of each kernel (default: 2)")
    parser.add_argument("--quick", action="store_true", help="each kernel file once, for one target other than arc")
    parser.add_argument("--jobs", type=int, default=min(refimpl.thread_count(), 8), help="compilers at a time")
    options = parser.parse_args(arguments)
    names = options.targets.split(",") if options.targets else _QUICK_TARGETS if options.quick else list(TARGETS)
    known = {name for op in op_names() for each in variants_of(op) for name in (op, f"{op}/{each.name}")}
    if unknown := set(names).difference(TARGETS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}; use {', '.join(TARGETS)}")
    if unknown := set(options.names) - known:
        parser.error(f"there is no op or variant {', '.join(sorted(unknown))}")
    targets = [TARGETS[name] for name in names]
    if options.quick:
        builds = one_of_each_kernel(targets, options.names)
    else:
        builds = [build for each in targets for build in builds_for(each, options.names, options.configurations)]
    if not builds:
        parser.error("that leaves nothing to compile")
    failed = spilling = 0
    with ThreadPoolExecutor(max(options.jobs, 1)) as pool:
        try:
            for build, result in zip(builds, pool.map(lambda it: judge(it.target, it.launch), builds), strict=True):
                failed += bool(result.fault)
                spilling += bool(result.compiled and result.compiled.spilled)
                if line := _line(build, result):
                    print(line, flush=True)
        except MissingTool as error:
            print(error, file=sys.stderr)
            return 2
    print(f"{len(builds)} programs for {', '.join(names)}: {failed} failed, {spilling} spill registers")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
