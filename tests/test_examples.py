"""The examples, the code in the docs, and the benchmarks at a small size. No time is judged."""

import re
import runpy
import shlex
from contextlib import ExitStack
from pathlib import Path

import dispatch
import numpy as np
import pytest
from clusters import two_workers
from helpers import run, run_script

from wgpu_native_ffi.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


def test_the_kernel_example_spreads_heat_as_the_binomial_law_says():
    result = run(ROOT / "examples/own_kernel.py")
    assert (result.returncode, result.stderr) == (0, "")
    assert "[0.25 0.5  0.25]" in result.stdout and "peak 0.0178, total 1.000" in result.stdout


def test_the_particles_move_as_they_do_in_numpy(webgpu, random):
    example = runpy.run_path(ROOT / "examples/particles.py")
    position, velocity, bounces = random.uniform(1, 3, (70, 3)), np.zeros((70, 3)), []
    particles = example["upload"](webgpu, position)
    for frame in range(90):
        velocity += np.array([3 * np.sin(frame / 30), -9.8, 0]) / 60
        position += velocity / 60
        below = position[:, 1] < 0
        position[below, 1] *= -0.8
        velocity[below, 1] *= -0.8
        bounces.append(below.sum())
    assert list(example["simulate"](webgpu, particles, 90)) == bounces and sum(bounces) >= 70
    np.testing.assert_allclose(particles.read()["position"], position, atol=1e-4)


def test_the_image_filter_finds_the_edges_that_numpy_finds(webgpu, random):
    image = random.integers(0, 256, (21, 67, 4), np.uint8)

    def filtered(plane, weights):
        padded = np.pad(plane, len(weights) // 2, "edge")
        return (np.lib.stride_tricks.sliding_window_view(padded, weights.shape) * weights).sum(axis=(2, 3))

    bell, sobel = np.exp(-0.5 * np.arange(-3, 4) ** 2), np.outer([1, 2, 1], [-1, 0, 1])
    smooth = filtered(image @ [0.299, 0.587, 0.114, 0] / 255, np.outer(bell, bell) / bell.sum() ** 2)
    found = runpy.run_path(ROOT / "examples/image_filter.py")["edges"](webgpu, image)
    np.testing.assert_allclose(found, np.hypot(filtered(smooth, sobel), filtered(smooth, sobel.T)), atol=5e-3)


@pytest.mark.parametrize(("name", "shown"), [("particles", "mean position"), ("image_filter", "*##")])
def test_the_other_kernel_examples_run(name, shown):
    result = run(ROOT / f"examples/{name}.py")
    assert (result.returncode, result.stderr) == (0, "") and shown in result.stdout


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
    for command in commands:
        assert main(shlex.split(command, comments=True)) == 0
        shown = capsys.readouterr()
        assert shown.out and ("--truth" not in command or shown.err == "recall@10: 1.0000\n")


@pytest.mark.parametrize(
    "options", ["", "--uniform --early-exit --workgroup-size 64 --buffer-mib 1", "--transforms 3"]
)
def test_the_dispatch_benchmarks_kernels_agree_with_numpy(capsys, options):
    dispatch.main(["--steps", "2", "--repeats", "1", *options.split()])
    assert "agree with NumPy" in capsys.readouterr().out


@pytest.mark.parametrize(
    "command",
    [
        "search.py --rows 900 --dims 8 --batches 1 3 -k 10 --profile",
        "awkward.py --rows 1000 --dim 8 --queries 2",
        "context.py --rows 1000 --dims 8 --batches 2",
        pytest.param("soak.py --operations 400 --rows 500", marks=pytest.mark.linux),
        pytest.param("embedding.py --rows 300", marks=pytest.mark.linux),
        "mechanisms.py --rows 300 --dispatches 4",
        "features.py --rows 2000 --dim 8 --batches 3",
        "ivf.py --rows 2000 --dim 16 --lists 8 --nprobe 2 --queries 20 --iterations 2 --profile",
    ],
)
def test_the_search_benchmarks_check_their_answers(command):
    script, *options = command.split()
    result = run(ROOT / "benchmarks" / script, *options, *["--seconds", "0"] * (script != "soak.py"))
    assert result.returncode == 0 and "All answers were right" in result.stdout, result.stderr
