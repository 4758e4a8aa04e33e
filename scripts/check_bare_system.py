"""Runs `gradkit demo`, and checks that it ran on glibc 2.28 and its own threads, with no OpenMP."""

import os
import sys
from pathlib import Path

import gradkit
from gradkit import _cli, _native


def main() -> None:
    print(f"\nPython {sys.version.split()[0]}, {Path(_native.__file__).name}")
    threads_before = len(os.listdir("/proc/self/task"))
    gradkit.set_num_threads(2)
    if _cli.main(["demo"]) != 0:
        sys.exit("the demo failed")
    if len(os.listdir("/proc/self/task")) != threads_before + 1:
        sys.exit("the demo did not run on two threads")
    if (libc := os.confstr("CS_GNU_LIBC_VERSION")) != "glibc 2.28":
        sys.exit(f"this ran on {libc}; expected glibc 2.28")
    if "libgomp" in Path("/proc/self/maps").read_text():
        sys.exit("libgomp was loaded; expected a system without it")


if __name__ == "__main__":
    main()
