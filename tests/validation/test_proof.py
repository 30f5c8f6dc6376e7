"""The mutations stay in step with the kernels, and fences catch stray reads."""

import subprocess
import sys
from pathlib import Path

import gpu
from gpu.runtime.choice import variants_of
from gpu.runtime.source import kernel_file
from validation.proof.mutations import MUTATIONS, Mutation


def test_every_kernel_file_has_a_mutation():
    files = {path.name for path in Path(gpu.__file__).parent.rglob("*") if path.suffix in (".cl", ".h")}
    assert {mutation.file for mutation in MUTATIONS} == files - {"dependent_launch.h"}  # on a CPU it has no code


def test_every_mutation_changes_its_file_and_names_a_variant():
    for mutation in MUTATIONS:
        assert mutation.applied(kernel_file(mutation.file)) != kernel_file(mutation.file)
        op, _, variant = mutation.subject.partition("/")
        assert op in ("self-test", "probes") or variant in [each.name for each in variants_of(op)], mutation


def test_a_mutation_finds_its_text_however_it_is_formatted():
    mutation = Mutation("any.h", 2, "self-test", "a bug", "f(a, b + 1)", "0")
    assert mutation.applied("f(a,b+1); x = f(\n  a, \\\n  b + 1\n);") == "f(a,b+1); x = 0;"


FENCED_PRODUCTS = """
from layouts import Layout
from opspec.op import describe
from opspec.ops.matmul import Matmul
from validation.proof.fences import run_fenced
from validation.cases.case import Case
from validation.cases.values import Data

shapes = [[Layout((rows, depth), "f32") for rows in (16, 8)] for depth in (1, 4, 8, 9, 12)]
run_fenced(Case(describe(Matmul(transpose_b=True), each), (Data("normal"),) * 2) for each in shapes)
"""
READS_ONE_MORE = """
from gpu.runtime import source
read = source.kernel_file
source.kernel_file = lambda name: read(name).replace("return ((global const uint *)data)[index];",
                                                       "return ((global const uint *)data)[index + 4];")
"""


def test_f32_products_read_nothing_past_a_row_of_half_a_piece():
    def status(code):
        return subprocess.run(
            [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True
        ).returncode

    assert status(FENCED_PRODUCTS) == 0
    assert status(READS_ONE_MORE + FENCED_PRODUCTS) < 0
