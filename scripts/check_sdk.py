"""Builds and runs clients that know only the folder that `gradkit sdk` makes.

    python scripts/check_sdk.py GRADKIT [UPGRADE ...]

GRADKIT is the command's path. UPGRADE is a command that installs gradkit again in the same place,
after which the programs that were built must still run, and new ones build.
"""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "aclnn" / "toolkit"
DISTANCES = "batch 0: 5 0\nbatch 1: 10 5\n"
PRINTED = {"./linked": DISTANCES, "./loaded": "silu(1) * 2 = 1.4621\n", "build/linked": DISTANCES}
BUILD = "make && cmake -B build && cmake --build build"


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def with_toolkit(toolkit: Path, command: str, cwd: Path) -> str:
    return run("sh", "-euc", f'. "$1/set_env.sh"; {command}', "sh", toolkit, cwd=cwd)


def run_programs(toolkit: Path, client: Path) -> None:
    for program, expected in PRINTED.items():
        if (printed := with_toolkit(toolkit, program, client)) != expected:
            sys.exit(f"{program} printed {printed!r}; expected {expected!r}")


def build_and_run(toolkit: Path, client: Path) -> None:
    shutil.copytree(EXAMPLE, client, ignore=shutil.ignore_patterns("build", "linked", "loaded"))
    with_toolkit(toolkit, BUILD, client)
    run_programs(toolkit, client)


def main(gradkit: str, *upgrade: str) -> None:
    with tempfile.TemporaryDirectory() as root:
        toolkit, client = Path(root, "the toolkit"), Path(root, "a client")
        run(gradkit, "sdk", toolkit, cwd=Path.cwd())
        build_and_run(toolkit, client)
        if upgrade:
            run(*upgrade, cwd=Path.cwd())
            run_programs(toolkit, client)
            build_and_run(toolkit, Path(root, "a later client"))
    when = ", also after an upgrade" if upgrade else ""
    print(f"Clients of the toolkit folder ran by Make, by CMake and by dlopen{when}.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
