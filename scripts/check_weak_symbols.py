"""Checks that the instruction sets' objects in the given CMake build folders share no code.

The linker keeps one copy of a weak function. If an object built for AVX2 offers one that another
object also defines, a CPU without AVX2 may end up running it. So each must belong to its set's own
namespace, by its name or by a template argument.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ISAS = ("generic", "avx2", "avx512", "neon")
# Clang's handler for an exception that leaves a noexcept function: two calls, and no vector code.
HARMLESS = {"__clang_call_terminate"}


def weak_functions(path: Path) -> Iterator[str]:
    listing = subprocess.check_output(["nm", "--defined-only", "--portability", path], text=True)
    for name, kind, *_ in map(str.split, listing.splitlines()):
        if kind == "W" and name not in HARMLESS:
            yield name


def check(build: Path) -> bool:
    objects = [
        (isa, path) for isa in ISAS for path in build.glob(f"CMakeFiles/gradkit_{isa}.dir/**/*.o")
    ]
    if not objects:
        sys.exit(f"{build} holds no kernel objects")
    # A mangled name spells a namespace as its length and then its name.
    strays = [
        f"{path} defines {name}"
        for isa, path in objects
        for name in weak_functions(path)
        if f"{len(isa)}{isa}" not in name
    ]
    print(*strays, f"{build}: {len(strays)} shared functions in {len(objects)} objects", sep="\n")
    return not strays


if __name__ == "__main__":
    verdicts = [check(Path(folder)) for folder in sys.argv[1:]]
    sys.exit(not all(verdicts))
