"""Runs the tests in kernels/ in Triton's interpreter."""

import os
from pathlib import Path

import pytest

from support import run_python

KERNEL_TESTS = Path(__file__).with_name("kernels")
INTERPRETER = {"GRADKIT_BACKEND": "triton", "TRITON_INTERPRET": "1"}


@pytest.mark.skipif(
    os.environ.get("GRADKIT_BACKEND") == "triton", reason="they run in this process"
)
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_kernels_in_the_interpreter(marks):
    arguments = [str(KERNEL_TESTS), "-q", "-m", marks, "--tb=short", "-p", "no:cacheprovider"]
    code = f"import sys, pytest; sys.exit(pytest.main({arguments}))"
    printed = run_python(code, env={**INTERPRETER, "PYTEST_ADDOPTS": None}, timeout=1800)
    assert " passed" in printed.splitlines()[-1]
