"""Make a toolkit folder for aclnn build files that look in ASCEND_HOME_PATH.

The folder holds links into this installation, so it follows an upgrade in place. Source its
set_env.sh to use it. Run the command again after moving the folder or gradkit.
"""

import argparse
import os
import shlex
import sys
from pathlib import Path

from gradkit._installed import ACL_LIBRARY, INCLUDE_DIR

_MARKER = ".made-by-gradkit"
_TOOLKIT_LIBRARIES = ("libascendcl", "libnnopbase", "libopapi")
_SEARCH_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", help="a new or empty folder, or one that this command made"
    )


def _links(folder: Path) -> dict[Path, Path]:
    """Where each link leads. The loader knows one file under any name, so there is one state."""
    links = {folder / "include": INCLUDE_DIR}
    # A program asks for the library by its own name, and the library looks for what it needs
    # beside the link that it was loaded through.
    for library in ACL_LIBRARY.parent.glob(f"lib*{ACL_LIBRARY.suffix}"):
        links[folder / "lib64" / library.name] = library
    for name in _TOOLKIT_LIBRARIES:
        links[folder / "lib64" / (name + ACL_LIBRARY.suffix)] = ACL_LIBRARY
    return links


def _require_ours(folder: Path, links: dict[Path, Path]) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ValueError(f"sdk: {folder} is a file; expected a new or empty folder")
    if any(folder.iterdir()) and not (folder / _MARKER).is_file():
        raise ValueError(
            f"sdk: {folder} was not made by this command and is not empty; "
            "expected a new or empty folder"
        )
    foreign = [link for link in links if link.exists() and not link.is_symlink()]
    # Writing through one of these would change files elsewhere.
    foreign += [path for path in (folder / "lib64", folder / "set_env.sh") if path.is_symlink()]
    if foreign:
        raise ValueError(f"sdk: {foreign[0]} is not what this command made; move it away first")


def _environment_script(folder: Path) -> str:
    return (
        "# Made by `gradkit sdk`. Source it from a POSIX shell.\n"
        f"export ASCEND_HOME_PATH={shlex.quote(str(folder))}\n"
        'export ASCEND_TOOLKIT_HOME="$ASCEND_HOME_PATH"\n'
        f'export {_SEARCH_PATH}="$ASCEND_HOME_PATH/lib64${{{_SEARCH_PATH}:+:${_SEARCH_PATH}}}"\n'
    )


def run(args: argparse.Namespace) -> int:
    if not args.folder:
        raise ValueError("sdk: DIR is empty; expected a folder's path")
    folder = Path(args.folder).resolve()
    if {":", ";"} & set(str(folder)):
        raise ValueError(
            f"sdk: {folder} has a ':' or ';'; expected a path that {_SEARCH_PATH} can hold"
        )
    links = _links(folder)
    _require_ours(folder, links)

    # The marker comes first, so that running again mends a folder that was left half made.
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    (folder / "lib64").mkdir(exist_ok=True)
    for link, target in links.items():
        if not link.is_symlink() or link.readlink() != target:
            link.unlink(missing_ok=True)
            link.symlink_to(target)
    script = folder / "set_env.sh"
    script.write_bytes(os.fsencode(_environment_script(folder)))
    print(f". {shlex.quote(str(script))}")
    return 0
