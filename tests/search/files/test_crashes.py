"""A persisted index survives kills and full disks. crashes.py has the scenarios, and asserts the contents."""

import subprocess
from pathlib import Path

import pytest
from helpers import run

HERE = Path(__file__).parent
pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def disk_faults(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "disk_faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "disk_faults.c", "-ldl"], check=True)
    return library


@pytest.fixture
def counts(disk_faults, tmp_path):
    """Runs a scenario, and returns the two counts that it prints."""

    def run_scenario(name):
        env = {"LD_PRELOAD": str(disk_faults), "LANGSMITH_TRACING": "false", "OPENBLAS_NUM_THREADS": "1"}
        result = run("-B", "-W", "ignore::DeprecationWarning", HERE / "crashes.py", name, tmp_path, env=env)
        assert (result.returncode, result.stderr) == (0, "")
        print(result.stdout)
        return map(int, result.stdout.split())

    return run_scenario


def test_every_change_that_has_returned_survives_a_kill_at_a_random_moment(counts):
    kills, kills_in_snapshots = counts("random_kills")
    assert kills >= 200 and kills_in_snapshots > 0


def test_a_kill_at_any_write_leaves_the_change_whole_or_absent(counts):
    absent, whole = counts("kills_at_each_write")
    assert absent > 50 and whole > 10


def test_a_full_disk_at_any_write_changes_nothing_and_a_failed_fold_is_no_error(counts):
    failed_calls, failed_folds = counts("full_disks")
    assert failed_calls > 100 and failed_folds > 10


def test_persist_can_be_called_again_after_it_has_failed(counts):
    writes, _ = counts("failures_of_persist")
    assert writes > 20


def test_a_langchain_stores_documents_and_vectors_change_together(counts):
    absent, whole = counts("failures_of_a_store")
    assert absent > 50 and whole > 10
