"""The mutations stay in step with the kernels. `make mutations` runs them."""

from pathlib import Path

import gpu
from gpu.choice import variants_of
from gpu.programs import kernel_file
from proof.mutations import MUTATIONS


def test_every_kernel_file_has_a_mutation():
    files = {path.name for path in Path(gpu.__file__).parent.rglob("*") if path.suffix in (".cl", ".h")}
    assert {mutation.file for mutation in MUTATIONS} == files


def test_every_mutation_changes_its_file_and_names_a_variant():
    for mutation in MUTATIONS:
        assert mutation.applied(kernel_file(mutation.file)) != kernel_file(mutation.file)
        op, _, variant = mutation.subject.partition("/")
        assert op == "self-test" or variant in [each.name for each in variants_of(op)], mutation
