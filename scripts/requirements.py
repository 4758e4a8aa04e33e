"""Prints requirements from pyproject.toml, one a line, so that pip can fetch them before a build.

Gives the run-time dependencies, and those of each argument: an extra's name, or `build`.
"""

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
GROUPS = {
    **SETTINGS["project"]["optional-dependencies"],
    # An isolated build would add the last two itself where the system has none.
    "build": [*SETTINGS["build-system"]["requires"], "cmake>=3.24", "ninja"],
}


def expand(groups: Iterable[str]) -> Iterator[str]:
    for group in groups:
        for requirement in GROUPS[group]:
            if own := re.fullmatch(r"gradkit\[(.*)\]", requirement):
                yield from expand(name.strip() for name in own[1].split(","))
            else:
                yield requirement


if __name__ == "__main__":
    print(*SETTINGS["project"]["dependencies"], *expand(sys.argv[1:]), sep="\n")
