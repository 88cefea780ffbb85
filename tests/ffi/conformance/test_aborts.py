"""Each case of aborts.py still aborts, in the function that it names and for its reason."""

from pathlib import Path

import pytest
from helpers import run

from .aborts import ABORTS


@pytest.mark.parametrize("name", ABORTS)
def test_the_process_aborts(name):
    case = ABORTS[name]
    folder = Path(__file__).parents[1]
    result = run("-m", "conformance.aborts", name, env={"PYTHONPATH": str(folder), "RUST_BACKTRACE": "0"})
    _, _, panic = result.stderr.partition("panicked at")
    assert result.returncode != 0 and case.reason in panic, result.stderr
    assert result.stdout.split()[-1] == case.function
