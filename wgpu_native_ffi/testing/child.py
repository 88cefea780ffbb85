"""The child process of a test that is marked wgpu_isolated. isolation.py starts it.

The child runs pytest with the parent's arguments, but collects only the test's file, and runs only that test.
It appends each report to a file at once, so the parent knows how far the test had come if the child dies.
pytest's own output goes to another file, which leaves the standard streams to the test and to wgpu-native.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Generator
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

IS_CHILD = pytest.StashKey[bool]()


class IsolatedJob(NamedTuple):
    """What the parent sends to the child's standard input."""

    arguments: list[str]  # The parent's command line.
    test_file: Path
    test_names: list[str]  # As `names_within_file` gives them.
    folder: Path  # A temporary folder, which the parent removes.

    @property
    def reports_file(self) -> Path:
        """The file of pickled reports. It exists once the test has started."""
        return self.folder / "reports"

    @property
    def terminal_file(self) -> Path:
        """The file that takes what pytest would show on a terminal."""
        return self.folder / "terminal"


def names_within_file(item: pytest.Item) -> list[str]:
    """Return the names of a test's classes and its own. Unlike the node id, xdist never changes these."""
    nodes = item.listchain()
    return [node.name for node in nodes if not isinstance(node, pytest.Session | pytest.Directory)]


class _ChildPlugin:
    """Narrows a run of pytest to the job's test, and writes down its reports."""

    config: pytest.Config

    def __init__(self, job: IsolatedJob) -> None:
        self.job = job

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        self.config = config
        config.stash[IS_CHILD] = True
        config.args = [str(self.job.test_file)]
        vars(config.option).update(
            # The child starts no xdist workers, and has no terminal for a debugger.
            numprocesses=0,
            dist="no",
            tx=[],
            usepdb=False,
            trace=False,
            # The parent has chosen the test already.
            lf=False,
            stepwise=False,
            stepwise_skip=False,
            stepwise_reset=False,
            # The parent's files must stay as they are. pytest would empty its basetemp, for one.
            basetemp=str(self.job.folder / "tmp"),
            log_file=str(self.job.folder / "log"),
            xmlpath=None,
        )
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        chosen = [item for item in items if names_within_file(item) == self.job.test_names]
        yield
        items[:] = chosen[:1]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self.job.reports_file.touch()
        with redirect_stdout(sys.__stdout__):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
        with self.job.reports_file.open("ab") as file:
            file.write(pickle.dumps(data))


def main() -> None:
    """Run the job that arrives on the standard input."""
    job = pickle.load(sys.stdin.buffer)

    # What pytest captures would die with the process. The plugin is named, as the parent may have loaded it
    # for another test file.
    options = ["--capture=no", "-p", "wgpu_native_ffi.testing"]
    arguments = list(job.arguments)
    end_of_options = arguments.index("--") if "--" in arguments else len(arguments)
    arguments[end_of_options:end_of_options] = options

    with job.terminal_file.open("w", buffering=1, encoding="utf-8") as terminal, redirect_stdout(terminal):
        pytest.main(arguments, plugins=[_ChildPlugin(job)])
