"""Helpers shared by every test folder. Importing this imports no framework."""

from gradkit._accuracy import to_numpy
from support.arrays import DTYPES, BareDLPack, every_value, normal, repeated_one, to_jax, to_torch
from support.cases import OPERATORS, ORDERS, WRITERS, Case, cases, large_cases, typical_case
from support.checks import as_tuple, assert_same_bits, assert_within_bound
from support.layouts import LAYOUTS, TORCH_LAYOUTS, relayout
from support.paths import MACHINES, Machine, recording_paths, taking_paths, using_machine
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
    "MACHINES",
    "OPERATORS",
    "ORDERS",
    "TORCH_LAYOUTS",
    "WRITERS",
    "BareDLPack",
    "Case",
    "Machine",
    "as_tuple",
    "assert_same_bits",
    "assert_within_bound",
    "cases",
    "every_value",
    "large_cases",
    "normal",
    "recording_paths",
    "relayout",
    "repeated_one",
    "resource_limits",
    "run_isolated",
    "run_python",
    "taking_paths",
    "to_jax",
    "to_numpy",
    "to_torch",
    "typical_case",
    "using_float_mode",
    "using_isa",
    "using_machine",
    "using_threads",
]
