"""Print the version, the instruction set and the thread count."""

import argparse

import gradkit
from gradkit import _native


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(args: argparse.Namespace) -> int:
    facts = {
        "version": gradkit.__version__,
        "instruction set": _native.active_isa(),
        "available": ", ".join(_native.available_isas()),
        "threads": gradkit.get_num_threads(),
        "GPU": "Triton kernels, checked by interpreter and compiler only; never run on a GPU",
    }
    for name, value in facts.items():
        print(f"{name + ':':<17}{value}")
    return 0
