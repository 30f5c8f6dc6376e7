"""The cache's key covers every source that goes into a compiled function."""

import importlib
import inspect
import pkgutil

import numba

import refimpl
from refimpl.runtime.jit import sources_of


def test_every_callee_is_among_the_sources():
    calls = set()
    for found in pkgutil.walk_packages(refimpl.__path__, "refimpl."):
        for value in vars(importlib.import_module(found.name)).values():
            if numba.extending.is_jitted(value):
                named = inspect.getclosurevars(value.py_func).globals.values()
                calls |= {(value.__module__, getattr(each, "__module__", None) or "") for each in named}
    ours = {(caller, callee) for caller, callee in calls if callee.startswith(("layouts", "opspec", "refimpl"))}
    assert ("refimpl.ops.pool.avg_pool", "refimpl.ops.pool.planes") in ours
    assert [(caller, callee) for caller, callee in ours if callee not in sources_of(caller)] == []


def test_imported_modules_and_the_homes_of_constants_count():
    post = set(sources_of("refimpl.arithmetic.post"))
    assert {"refimpl.arithmetic.scalar_functions", "refimpl.arithmetic.scalars", "opspec.scalar_functions"} <= post
    assert "layouts.formats" in sources_of("refimpl.ops.elementwise.elementwise")
    assert "opspec.ops.topk" not in sources_of("refimpl.ops.pool.max_pool")
