import subprocess
import sys

import numpy as np
import pytest
from helpers import NO_DRIVER, run

import wgpu_native_ffi as wn
from wgpu_native_ffi.cli import main


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", np.array([[0, 0], [3, 4], [1, 0]], np.float16))
    np.save("queries.npy", [[3, 0], [3, 4.5]])


def test_info_names_the_library_and_the_adapters(capsys):
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert all(each in shown for each in (wn.get_library(), wn.adapters()[0].name, "max_buffer_size"))


def test_without_a_driver_info_advises_and_the_demo_still_works():
    info = run("-m", "wgpu_native_ffi", "info", env=NO_DRIVER)
    assert info.returncode == 0 and "mesa-vulkan-drivers" in info.stdout
    demo = run("-m", "wgpu_native_ffi", "demo", env=NO_DRIVER)
    assert (demo.returncode, demo.stderr, demo.stdout.count("agrees")) == (0, "", 2)


def test_the_demo_checks_each_engine(capsys):
    assert main(["demo", "--rows", "300", "--queries", "4", "--dim", "5", "--metric", "cosine"]) == 0
    shown = capsys.readouterr().out
    assert shown.count("agrees") == 2 * (1 + len(wn.adapters())) and wn.adapters()[0].name in shown


def test_the_demo_fails_on_a_wrong_answer(capsys, monkeypatch):
    search = wn.FlatIndex.search
    monkeypatch.setattr(wn.FlatIndex, "search", lambda self, queries, k: search(self, -queries, k))
    assert main(["demo", "--rows", "300", "--queries", "4", "--dim", "5"]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_search_prints_a_table(device):
    options = ["-k", "2", "--metric", "sqeuclidean", "--device", device]
    result = run("-m", "wgpu_native_ffi", "search", "base.npy", "queries.npy", *options)
    table = "query rank id score|0 1 2 4.0|0 2 0 9.0|1 1 1 0.25|1 2 2 24.25|"
    assert (result.stdout, result.stderr) == (table.replace(" ", "\t").replace("|", "\n"), "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "not a whole .npy file"),
        (b"1,2\n3,4\n5,6\n", "not a whole .npy file"),
        ("truncated", "not a whole .npy file"),
        (np.array([{}, {}]), "not a whole .npy file"),
        (np.ones((2, 5)), "shape (2, 5)"),
        (np.array([["a", "b"]]), "real numbers"),
        (np.array([[0, 0], [np.nan, 0]]), "row 1"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(tmp_path, capsys, content, message):
    if isinstance(content, np.ndarray):
        np.save("bad.npy", content)
    elif content is not None:
        whole = (tmp_path / "queries.npy").read_bytes()
        (tmp_path / "bad.npy").write_bytes(whole[:-3] if content == "truncated" else content)
    assert main(["search", "base.npy", "bad.npy", "--device", "cpu"]) == 1
    out, error = capsys.readouterr()
    assert not out and error.count("\n") == 1 and "bad.npy" in error and message in error


def test_a_closed_pipe_is_no_error():
    np.save("many.npy", np.zeros((50_000, 2)))
    command = [sys.executable, "-m", "wgpu_native_ffi", "search", "base.npy", "many.npy", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
