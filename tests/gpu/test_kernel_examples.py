"""The examples of users' own kernels."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import run

ROOT = Path(__file__).parents[2]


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


def test_the_grid_groups_the_particles_by_cell(webgpu, random):
    x, y = random.random((2, 5000), np.float32)
    grid_class = runpy.run_path(ROOT / "examples/particle_grid.py")["ParticleGrid"]
    grid = grid_class(webgpu.upload(x), webgpu.upload(y), side=8)
    grid.update()
    cells = (8 * y).astype(int) * 8 + (8 * x).astype(int)
    order = cells.argsort(kind="stable")
    np.testing.assert_array_equal(grid.sorted_y.read(), y[order])
    np.testing.assert_array_equal(grid.starts.read(), np.searchsorted(cells[order], range(64)))


def test_the_image_filter_finds_the_edges_that_numpy_finds(webgpu, random):
    image = random.integers(0, 256, (21, 67, 4), np.uint8)

    def filtered(plane, weights):
        padded = np.pad(plane, len(weights) // 2, "edge")
        return (np.lib.stride_tricks.sliding_window_view(padded, weights.shape) * weights).sum(axis=(2, 3))

    bell, sobel = np.exp(-0.5 * np.arange(-3, 4) ** 2), np.outer([1, 2, 1], [-1, 0, 1])
    smooth = filtered(image @ [0.299, 0.587, 0.114, 0] / 255, np.outer(bell, bell) / bell.sum() ** 2)
    found = runpy.run_path(ROOT / "examples/image_filter.py")["edges"](webgpu, image)
    np.testing.assert_allclose(found, np.hypot(filtered(smooth, sobel), filtered(smooth, sobel.T)), atol=5e-3)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("particles", "mean position"), ("image_filter", "*##"), ("particle_grid", "fullest cell")],
)
def test_the_other_kernel_examples_run(name, shown):
    result = run(ROOT / f"examples/{name}.py")
    assert (result.returncode, result.stderr) == (0, "") and shown in result.stdout
