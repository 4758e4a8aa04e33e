"""Installs gradkit as a user would, from its sdist and from git, and tries each installation.

Each goes into a new environment outside the checkout, through an isolated build. The git
installation sees only what is committed.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
EXAMPLE = CHECKOUT / "examples" / "aclnn"
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
DISTRIBUTIONS = {"gradkit", "ml_dtypes", "numpy"}

# With the files of src/ and include/, these are all that a wheel holds.
BUILT_FILES = (
    "gradkit/THIRD_PARTY_LICENSES",
    "gradkit/_native.*.so",
    "gradkit/lib/libgradkit_acl.*",
    "gradkit/lib/libgradkit_core.*",
    "gradkit/lib/cmake/gradkit/*.cmake",
    "gradkit-*.dist-info/METADATA",
    "gradkit-*.dist-info/RECORD",
    "gradkit-*.dist-info/WHEEL",
    "gradkit-*.dist-info/entry_points.txt",
    "gradkit-*.dist-info/licenses/LICENSE",
    "gradkit-*.dist-info/licenses/NOTICE",
)
TYPE_INFORMATION = {"gradkit/py.typed", "gradkit/_native.pyi"}


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def source_files(folder: str) -> list[str]:
    """The files under `folder` that git does not ignore."""
    options = ("--cached", "--others", "--exclude-standard")
    return run("git", "ls-files", *options, cwd=CHECKOUT / folder).splitlines()


def check_contents(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    headers = {f"gradkit/include/{name}" for name in source_files("include")}
    patterns = {*source_files("src"), *headers, *TYPE_INFORMATION, *BUILT_FILES}
    missing = sorted(p for p in patterns if not any(fnmatch(name, p) for name in names))
    stray = sorted(name for name in names if not any(fnmatch(name, p) for p in patterns))
    if missing or stray:
        sys.exit(f"{wheel.name} lacks {missing} and should not hold {stray}")
    print(f"{wheel.name}: {len(names)} files, none missing and none stray")


def install_and_try(requirement: str | Path, place: Path) -> None:
    run(sys.executable, "-m", "venv", "--without-pip", "environment", cwd=place)
    programs = place / "environment" / "bin"
    pip = (*PIP, "--python", programs / "python")
    run(*pip, "install", "--no-compile", requirement, cwd=place)
    listed = json.loads(run(*pip, "list", "--format=json", cwd=place))
    installed = {entry["name"].replace("-", "_") for entry in listed}
    if installed != DISTRIBUTIONS:
        sys.exit(f"installed {sorted(installed)}; expected {sorted(DISTRIBUTIONS)}")

    gradkit = programs / "gradkit"
    report = run(gradkit, "demo", "--rounds", "1", cwd=place)

    example = shutil.copytree(EXAMPLE, place / "example")
    cflags, libs = (
        shlex.split(run(gradkit, "config", option, cwd=place)) for option in ("--cflags", "--libs")
    )
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    run(*compiler, *cflags, *example.glob("*.cpp"), *libs, "-o", "program", cwd=place)
    report += run(place / "program", cwd=place)
    cmake_dir = run(gradkit, "config", "--cmake-dir", cwd=place).strip()
    run("cmake", "-G", "Ninja", "-B", "build", f"-Dgradkit_DIR={cmake_dir}", cwd=example)
    run("cmake", "--build", "build", cwd=example)
    run(example / "build" / "aclnn_example", cwd=place)

    # A wheel is installed again, as an upgrade would. From git that would take another build.
    again = (*pip, "install", "--no-compile", "--no-deps", "--force-reinstall", requirement)
    upgrade = again if isinstance(requirement, Path) else ()
    report += run(
        sys.executable, CHECKOUT / "scripts" / "check_sdk.py", gradkit, *upgrade, cwd=place
    )
    print(f"\nInstalled from {place.name}: the demo and the C++ example ran.\n{report}")


def from_sdist(place: Path) -> None:
    make_sdist = "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", make_sdist, place, cwd=CHECKOUT)
    (sdist,) = place.glob("*.tar.gz")
    run(*PIP, "wheel", "--no-deps", sdist, cwd=place)
    (wheel,) = place.glob("*.whl")
    check_contents(wheel)
    install_and_try(wheel, place)


def from_git(place: Path) -> None:
    install_and_try(f"git+{CHECKOUT.as_uri()}", place)


def main() -> None:
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor() as pool:
        # pip builds under TMPDIR. Made relative, its paths match those of the checkout's build.
        os.environ |= {"TMPDIR": root, "CCACHE_BASEDIR": root}
        jobs = []
        for name, check in (("sdist", from_sdist), ("git", from_git)):
            place = Path(root, name)
            place.mkdir()
            jobs.append(pool.submit(check, place))
        for job in jobs:
            job.result()


if __name__ == "__main__":
    main()
