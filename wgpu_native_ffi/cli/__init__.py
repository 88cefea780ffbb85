"""The ``wgpu-native-ffi`` command.

Each subcommand is a module of this package, whose docstring is its text in ``--help``. The module's
``configure(parser)`` declares its arguments, and its ``run(args)`` does the work and returns the exit status.
"""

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

# A shell reports 128 + N for a program that signal N has ended, and these statuses follow that convention.
EXIT_INTERRUPTED = 130  # SIGINT
EXIT_CLOSED_PIPE = 141  # SIGPIPE


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="GPU compute, vector search and k-means.",
        epilog=f"Run `{PROGRAM} COMMAND --help` for a command's options.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)

    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        # The modules are imported here, within `main`, so that Ctrl-C during the imports prints no traceback.
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        subparser = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        subparser.set_defaults(run=module.run)
        module.configure(subparser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status.

    A warning or an expected error becomes one line on stderr, with no traceback.
    """
    try:
        args = _make_parser().parse_args(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _print_diagnostic("warning", message)
            status = int(args.run(args))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (GpuError, OSError, MemoryError, ModuleNotFoundError) as error:
        if _is_closed_pipe(error):
            # Python flushes stdout again at exit. Pointing it at the null device keeps that from failing too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return EXIT_CLOSED_PIPE
        _print_diagnostic("error", error)
        return 1


def _is_closed_pipe(error: Exception) -> bool:
    """Tell whether ``error`` means that the program reading stdout has gone, as `head` does."""
    # Windows reports a write to a closed pipe as an invalid argument.
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _print_diagnostic(severity: str, message: object) -> None:
    one_line = " ".join(str(message).split())
    print(f"{PROGRAM}: {severity}: {one_line}", file=sys.stderr)
