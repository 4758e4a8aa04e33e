"""Print what a C or C++ program needs to build against the aclnn interface."""

import argparse
import shlex

from gradkit._installed import ACL_LIBRARY, CMAKE_DIR, INCLUDE_DIR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags")
    parser.add_argument("--libs", action="store_true", help="the linker's flags, with a run path")
    parser.add_argument(
        "--cmake-dir", action="store_true", help="the gradkit_DIR for find_package(gradkit)"
    )


def run(args: argparse.Namespace) -> int:
    flags = []
    if args.cflags:
        flags += [f"-I{INCLUDE_DIR}"]
    if args.libs:
        folder = ACL_LIBRARY.parent
        # -Wl would split the path at a comma.
        run_path = (
            ["-Xlinker", f"-rpath={folder}"] if "," in str(folder) else [f"-Wl,-rpath,{folder}"]
        )
        flags += [f"-L{folder}", "-lgradkit_acl", *run_path]
    if bool(flags) == args.cmake_dir:
        raise ValueError("config: expected --cflags, --libs or both, or else --cmake-dir")
    print(shlex.join(flags) if flags else CMAKE_DIR)
    return 0
