"""The kernel sources: their digest identifies the compiled code, and formulas are portable."""

import ast
from pathlib import Path

import pytest

from distmcmc import kernels
from distmcmc.kernels.jit import compute_source_digest

KERNEL_DIRECTORY = Path(kernels.__file__).parent


def list_imported_names(source):
    names = []
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


@pytest.mark.parametrize("path", ["formula.py", "cpu/primitive.py"])
def test_the_digest_depends_on_every_source(tmp_path, path):
    (tmp_path / "cpu").mkdir()
    (tmp_path / path).write_text("CONSTANT = 1")
    digest = compute_source_digest(tmp_path)
    (tmp_path / path).write_text("CONSTANT = 2")
    assert compute_source_digest(tmp_path) != digest


def test_kernels_import_no_project_code_that_the_digest_omits():
    for source in KERNEL_DIRECTORY.rglob("*.py"):
        for name in list_imported_names(source):
            assert name.startswith("distmcmc.kernels.") or not name.startswith("distmcmc"), source


def test_formulas_import_device_code_only_through_primitives():
    device_prefixes = ("numba", "llvmlite", "distmcmc.kernels.cpu", "distmcmc.kernels.cuda")
    non_formula_modules = {"primitives", "jit", "simd", "spans", "regions"}
    for source in KERNEL_DIRECTORY.glob("*.py"):
        if source.stem not in non_formula_modules:
            for name in list_imported_names(source):
                assert not name.startswith(device_prefixes), source
