"""The ``wgpu-native-ffi`` command. Each subcommand is a module with ``configure`` and ``run``."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..errors import GpuError
from . import build, build_c, cluster, demo, info, search

PROGRAM = "wgpu-native-ffi"
COMMANDS = {
    "info": info,
    "demo": demo,
    "build": build,
    "search": search,
    "cluster": cluster,
    "build-c": build_c,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=PROGRAM, description="GPU compute and exact vector search.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.configure(command)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _complain("warning", message)
            status = int(options.run(options))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        return 141
    except KeyboardInterrupt:
        return 130
    except (GpuError, OSError, MemoryError) as error:
        _complain("error", error)
        return 1


def _complain(kind: str, message: object) -> None:
    print(f"{PROGRAM}: {kind}: {' '.join(str(message).split())}", file=sys.stderr)
