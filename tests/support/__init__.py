"""Helpers shared by every test folder. Importing this imports no framework."""

from gradkit._accuracy import to_numpy
from support.arrays import DTYPES, BareDLPack, every_value, normal, to_jax, to_torch
from support.cases import OPERATORS, ORDERS, Case, cases, typical_case
from support.checks import as_tuple, assert_same_bits, assert_within_bound
from support.layouts import LAYOUTS, TORCH_LAYOUTS, relayout
from support.process import run_python, using_isa, using_threads

__all__ = [
    "DTYPES",
    "LAYOUTS",
    "OPERATORS",
    "ORDERS",
    "TORCH_LAYOUTS",
    "BareDLPack",
    "Case",
    "as_tuple",
    "assert_same_bits",
    "assert_within_bound",
    "cases",
    "every_value",
    "normal",
    "relayout",
    "run_python",
    "to_jax",
    "to_numpy",
    "to_torch",
    "typical_case",
    "using_isa",
    "using_threads",
]
