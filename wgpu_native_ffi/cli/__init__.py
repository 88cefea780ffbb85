"""The ``wgpu-native-ffi`` command. Each subcommand is a module with ``configure`` and ``run``."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import stat
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..errors import GpuError

PROGRAM = "wgpu-native-ffi"
COMMANDS = ("info", "demo", "selftest", "build", "search", "cluster", "build-c")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM, description="GPU compute, vector search and k-means.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:  # Imported only now, where Ctrl-C is caught
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=module.run)
        module.configure(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parser().parse_args(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _complain("warning", message)
            status = int(options.run(options))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except (GpuError, OSError, MemoryError, ModuleNotFoundError) as error:
        if _is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
            return 141
        _complain("error", error)
        return 1


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports it as an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _complain(kind: str, message: object) -> None:
    print(f"{PROGRAM}: {kind}: {' '.join(str(message).split())}", file=sys.stderr)
