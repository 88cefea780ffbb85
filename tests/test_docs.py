"""The code in the docs, and the benchmarks at a small size. No time is judged."""

import ast
import doctest
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import api_reference
import dispatch
import numpy as np
import pytest
from clusters import two_workers
from helpers import run, run_script

import wgpu_native_ffi as wn
from wgpu_native_ffi.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


def test_the_api_reference_is_current():
    """To bring it up to date: python scripts/api_reference.py"""
    assert api_reference.page() == api_reference.PAGE.read_text("utf-8")


def test_each_example_in_the_api_reference_runs_after_importing_the_package():
    examples = re.findall(r"```pycon\n(.*?)```", api_reference.page(), re.DOTALL)
    assert examples
    for example in examples:
        test = doctest.DocTestParser().get_doctest(example, {"wn": wn}, "docs/api.md", None, 0)
        assert doctest.DocTestRunner().run(test).failed == 0


def test_every_link_within_the_docs_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                page.name,
                path,
            )


def test_the_architecture_names_only_methods_and_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "wgpu_native_ffi").rglob("*.py")]
    classes = {node.name: node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)}
    members = re.findall(r"`([A-Z]\w+)\.([a-z]\w+)`", text)
    assert len(members) > 30
    for owner, name in members:
        assert re.search(rf"(def |self\.){name}\b", ast.unparse(classes[owner])), (owner, name)
    for path in re.findall(r"`(\w+/[a-z0-9_/.]+)`", text):
        assert any((top / path).exists() for top in (ROOT, ROOT / "wgpu_native_ffi")), path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_prints_what_it_says(page):
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    expected = re.findall(r"^ *print\(.*\)  # (.*)", code, re.MULTILINE)
    with ExitStack() as stack:
        env = {"WGPU_NATIVE_FFI_DEVICE": "webgpu"}
        if "SCHEDULER" in code:
            env["SCHEDULER"] = stack.enter_context(two_workers()).scheduler.address
        printed = run_script(code, env=env)
    assert expected and printed.splitlines() == expected


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_the_commands_in_the_docs_run(page, tmp_path, monkeypatch, capsys, random):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WGPU_NATIVE_FFI_DEVICE", "cpu")
    rows = random.standard_normal((300, 4), np.float32)
    truth = np.linalg.norm(rows[:5, None] - rows, axis=2).argsort()[:, :10].astype(np.int32)
    for name, array in {"base": rows, "vectors": rows, "queries": rows[:5], "groundtruth": truth}.items():
        np.save(name, array)
        np.savetxt(f"{name}.csv", array, delimiter=",")
        np.insert(array.view(np.int32), 0, array.shape[1], axis=1).tofile(f"{name}.{array.dtype.kind}vecs")
    commands = re.findall(r"^wgpu-native-ffi (.*)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
    assert len(commands) > 2
    tested_elsewhere = ("selftest ", "build-c ")
    for command in (each for each in commands if not each.startswith(tested_elsewhere)):
        assert main(shlex.split(command, comments=True)) == 0
        shown = capsys.readouterr()
        assert shown.out and ("--truth" not in command or shown.err == "recall@10: 1.0000\n")


@pytest.mark.parametrize(
    "options", ["", "--uniform --early-exit --workgroup-size 64 --buffer-mib 1", "--transforms 3"]
)
def test_the_dispatch_benchmarks_kernels_agree_with_numpy(capsys, options):
    dispatch.main(["--steps", "2", "--repeats", "1", *options.split()])
    assert "agree with NumPy" in capsys.readouterr().out


def test_the_benchmark_of_real_embeddings_checks_its_answers(tmp_path, random):
    np.save(file := tmp_path / "rows.npy", random.standard_normal((1003, 8), np.float32))
    result = run(ROOT / "benchmarks/real.py", file, "--other", file, "--batches", 200, 3, "--seconds", 0)
    assert result.returncode == 0 and "All answers were right" in result.stdout, result.stderr


def test_the_kmeans_benchmark_runs():
    result = run(ROOT / "benchmarks/kmeans.py", "--seeds", "1", "--device", "cpu")
    assert result.stdout.count("Blobs of") == 4, result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "search.py --rows 900 --dims 8 --batches 1 3 -k 10 --profile",
        "awkward.py --rows 1000 --dim 8 --queries 2",
        "context.py --rows 1000 --dims 8 --batches 2",
        pytest.param("soak.py --operations 400 --rows 500", marks=pytest.mark.linux),
        pytest.param("embedding.py --rows 300", marks=pytest.mark.linux),
        "mechanisms.py --rows 300 --dispatches 4",
        "primitives.py --lengths 5000",
        "serving.py --rows 100 --calls 4",
        "numpy_engine.py --shapes 900x8 --metrics cosine --iterations 1",
        "application.py --rows 500 --dim 8 --queries 20",
        "filters.py --rows 3000 --dim 8 --queries 20 --tenants 20",
        "transfers.py --rows 2000 --dim 8",
        "ivf.py --rows 2000 --dim 16 --lists 8 --nprobe 2 --queries 20 --iterations 2 --profile",
    ],
)
def test_the_search_benchmarks_check_their_answers(command):
    script, *options = command.split()
    result = run(ROOT / "benchmarks" / script, *options, *["--seconds", "0"] * (script != "soak.py"))
    assert result.returncode == 0 and "All answers were right" in result.stdout, result.stderr
