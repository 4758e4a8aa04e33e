"""Helpers shared by every test folder. Importing this imports no framework."""

from gradkit._accuracy import to_numpy
from support.arrays import DTYPES, BareDLPack, every_value, normal, repeated_one, to_jax, to_torch
from support.cases import OPERATORS, ORDERS, WRITERS, Case, cases, large_cases, typical_case
from support.checks import as_tuple, assert_same_bits, assert_within_bound
from support.layouts import LAYOUTS, TORCH_LAYOUTS, relayout
from support.process import (
    FLOAT_MODES,
    resource_limits,
    run_isolated,
    run_python,
    using_float_mode,
    using_isa,
    using_threads,
)

__all__ = [
    "DTYPES",
    "FLOAT_MODES",
    "LAYOUTS",
    "OPERATORS",
    "ORDERS",
    "TORCH_LAYOUTS",
    "WRITERS",
    "BareDLPack",
    "Case",
    "as_tuple",
    "assert_same_bits",
    "assert_within_bound",
    "cases",
    "every_value",
    "large_cases",
    "normal",
    "relayout",
    "repeated_one",
    "resource_limits",
    "run_isolated",
    "run_python",
    "to_jax",
    "to_numpy",
    "to_torch",
    "typical_case",
    "using_float_mode",
    "using_isa",
    "using_threads",
]
