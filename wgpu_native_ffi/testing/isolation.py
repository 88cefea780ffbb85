"""The marker wgpu_isolated: runs a test in a child process, and reports it as if it had run here.

The child, which child.py describes, is a new Python. A fork would not do: Windows has none, and elsewhere a
forked child hangs on the driver's threads. The test's fixtures are set up only in the child.
"""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pytest
from _pytest.skipping import evaluate_xfail_marks

from .child import IS_CHILD, IsolatedJob, names_within_file

Phase = Literal["setup", "call", "teardown"]

# Rust prints a line that says where it has panicked, and then the reason.
_PANIC_REASON = re.compile(r"panicked at .*\n(.+)")
# From libffi's frame on, Rust's backtrace has only the interpreter's frames, which can be a hundred.
_INTERPRETER_FRAMES = re.compile(r"^ +\d+: .*ffi_call.*\n(?: .*\n)*", re.MULTILINE)


def needs_child(item: pytest.Item) -> bool:
    """Return whether a test is marked wgpu_isolated, and this process is not already its child."""
    return item.get_closest_marker("wgpu_isolated") is not None and IS_CHILD not in item.config.stash


def run_isolated(item: pytest.Item, next_item: pytest.Item | None) -> None:
    """Run a test in a child process, and log the reports of its setup, call and teardown."""
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = _run_child(item)

    # pytest keeps a module's or a class's fixtures for the next test, and this one may be their last.
    teardown = pytest.CallInfo.from_call(
        lambda: item.session._setupstate.teardown_exact(next_item), "teardown", reraise=KeyboardInterrupt
    )
    if teardown.excinfo:
        if reports[-1].passed:
            reports.pop()
        reports.append(pytest.TestReport.from_item_and_call(item, teardown))

    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _run_child(item: pytest.Item) -> list[pytest.TestReport]:
    """Run the child, and return the test's reports. The last is that of the teardown, even after a crash."""
    with tempfile.TemporaryDirectory(prefix="wgpu-isolated-", ignore_cleanup_errors=True) as folder:
        arguments = [os.fspath(argument) for argument in item.config.invocation_params.args]
        job = IsolatedJob(arguments, item.path, names_within_file(item), Path(folder))
        process = _run_job(job, item.config.invocation_params.dir)
        stdout = _as_text(process.stdout)
        stderr = _as_text(process.stderr)
        if not job.reports_file.exists():
            terminal = job.terminal_file.read_text("utf-8") if job.terminal_file.exists() else ""
            advice = "A test's name and parameter ids must be the same in every process."
            message = f"The child process did not reach this test. {advice}\n{terminal}{stderr}"
            return [_make_report(item, "setup", message), _make_report(item, "teardown")]
        reports = [_restore_report(item, data) for data in _read_pickles(job.reports_file)]

    # Only the reports count, and not the exit status: a driver can still crash while Python exits.
    if not reports or reports[-1].when != "teardown":
        phase = _next_phase(reports)
        reports.append(_report_crash(item, phase, process.returncode, stderr))
        stderr = ""  # The crash's report shows it.
        if phase != "teardown":
            reports.append(_make_report(item, "teardown"))

    _pass_on_output(item.config, reports, "stdout", stdout)
    _pass_on_output(item.config, reports, "stderr", stderr)
    return reports


def _run_job(job: IsolatedJob, working_folder: Path) -> subprocess.CompletedProcess[bytes]:
    """Start a Python that imports what this one would, give it the job, and wait for it to end."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONIOENCODING": "utf-8",
        "COVERAGE_FILE": str(job.folder / "coverage"),  # With --cov, the child would erase the parent's data.
    }
    # -P keeps the working folder out of sys.path, and -u lets no output wait in a buffer.
    command = [sys.executable, "-P", "-u", "-c", f"from {__package__}.child import main; main()"]
    return subprocess.run(
        command, input=pickle.dumps(job), capture_output=True, cwd=working_folder, env=environment
    )


def _as_text(output: bytes) -> str:
    return output.decode("utf-8", "replace").replace("\r\n", "\n")


def _read_pickles(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while True:
            try:
                yield pickle.load(file)
            except (EOFError, pickle.UnpicklingError):  # A crash can cut the last pickle short.
                return


def _restore_report(item: pytest.Item, data: dict[str, Any]) -> pytest.TestReport:
    data["nodeid"] = item.nodeid  # An xdist worker may have added a group's name to it.
    report: pytest.TestReport = item.ihook.pytest_report_from_serializable(config=item.config, data=data)
    return report


def _next_phase(reports: list[pytest.TestReport]) -> Phase:
    """Return the phase that follows the ones reported."""
    # A subtest's report is of a derived class, and does not end the call.
    ended = [report for report in reports if type(report) is pytest.TestReport]
    if not ended:
        return "setup"
    return "call" if ended[-1].when == "setup" and ended[-1].passed else "teardown"


def _report_crash(item: pytest.Item, phase: Phase, status: int, stderr: str) -> pytest.TestReport:
    """Return the report of the phase in which the child died. Its first line has the panic's reason."""
    headline = f"The test's process died ({_describe_status(status)})"
    panic = _PANIC_REASON.search(stderr)
    headline += f": {panic[1]}" if panic else "."
    details = _INTERPRETER_FRAMES.sub("", stderr).strip()
    report = _make_report(item, phase, f"{headline}\n\n{details}")

    # A crash is not an exception, so an xfail that names one in ``raises`` does not expect it.
    xfail = evaluate_xfail_marks(item)
    if xfail and xfail.raises is None and not item.config.getoption("runxfail"):
        report.outcome = "skipped"
        report.wasxfail = xfail.reason
    return report


def _describe_status(status: int) -> str:
    """Return the name of the signal that ended a process, or its exit status."""
    if -status in set(signal.Signals):
        return signal.Signals(-status).name
    is_windows_exception = status > 0xFF
    return f"exit status {status:#x}" if is_windows_exception else f"exit status {status}"


def _make_report(item: pytest.Item, phase: Phase, failure: str | None = None) -> pytest.TestReport:
    """Return the report of a phase that has passed, or that has failed with the text ``failure``."""

    def run_phase() -> None:
        if failure is not None:
            pytest.fail(failure, pytrace=False)

    return pytest.TestReport.from_item_and_call(item, pytest.CallInfo.from_call(run_phase, phase))


def _pass_on_output(config: pytest.Config, reports: list[pytest.TestReport], stream: str, text: str) -> None:
    """Add what the child wrote to "stdout" or "stderr" to the reports, or write it out under ``-s``."""
    if config.getoption("capture", "no") == "no":
        getattr(sys, stream).write(text)
    elif text:
        for report in reports:
            report.sections.append((f"Captured {stream} of the child process", text))
