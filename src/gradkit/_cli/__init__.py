"""The `gradkit` command.

A subcommand is a module named after it, with `add_arguments(parser)` and `run(args) -> int`. Its
docstring's first line is its help. It raises ValueError for a fault that the user can mend.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from types import ModuleType

import gradkit
from gradkit._cli import bench, config, demo, info, sdk

_SUBCOMMANDS: list[ModuleType] = [
    info,
    demo,
    bench,
    config,
    sdk,
]

_INTERRUPTED = 130
_PIPE_CLOSED = 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gradkit", description=_first_line(gradkit))
    parser.add_argument("--version", action="version", version=f"gradkit {gradkit.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="command")
    for module in _SUBCOMMANDS:
        subparser = subparsers.add_parser(
            module.__name__.rpartition(".")[2], help=_first_line(module), description=module.__doc__
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _first_line(module: ModuleType) -> str:
    return (module.__doc__ or "").partition("\n")[0]


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Otherwise the interpreter's last flush would fail too, and say so.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, OSError) as error:
        print(f"gradkit: {str(error).removeprefix('gradkit: ')}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
