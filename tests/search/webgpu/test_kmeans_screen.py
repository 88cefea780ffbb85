"""k-means gives the same bits with any screen, and uses one only where that pays and fits."""

import numpy as np
import pytest
from helpers import tuned
from screening import HOSTILE, KINDS, decaying

import wgpu_native_ffi as wn
from wgpu_native_ffi.search.webgpu import kmeans_screen
from wgpu_native_ffi.search.webgpu.assignment import RUN_ALIGNMENT_ROWS

SCREENED = {"int8_is_fast": True, "min_quantized_values": 0, "min_screened_centroids": 8}


def screens_with_the_same_bits(device, x, k, tuning, **options):
    """Cluster with and without a screen, and return the screen of each assignment."""
    engine = tuned(device, **SCREENED, **tuning)
    options = {"iterations": 3, "initial": x[:k]} | options
    screened = wn.kmeans(x, k, device=engine, **options)
    plain = wn.kmeans(x, k, device=tuned(device, int8_is_fast=False), **options)
    for got, expected in zip(screened, plain, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    return [name.removeprefix("Assign(").removesuffix(")").split()[-1] for name, _ in engine.passes]


@pytest.mark.parametrize(("screen", "kind"), [(screen, kind) for screen in KINDS for kind in KINDS[screen]])
def test_a_screen_changes_no_bit(dev, random, screen, kind):
    x, _ = HOSTILE[screen](kind, 900, 38, random)
    tuning = {"forced_components": 16 if screen == "prefix" else 0}
    screens = screens_with_the_same_bits(dev, x, 20, tuning)
    assert (
        screens[:2] == ["float32", screen] or kind == "tiny"
    )  # Tiny rows all tie, so one assignment ends it.


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"weights": np.arange(700) % 3 + 1}, {}], ids=list)
def test_a_screen_serves_every_objective_and_float16(plain, random, options):
    x = decaying(700, 40, random).astype(np.float16)
    assert screens_with_the_same_bits(plain, x, 140, {"forced_components": 32}, **options)[-1] == "prefix"


def test_centroids_that_nearly_tie_are_chosen_as_without_a_screen(dev, random):
    """Each light row lies between two heavy ones, and is nearer to the later by less than the tolerance."""
    pairs = np.zeros((20, 32), np.float32)
    pairs[:, 0] = np.repeat(np.arange(10), 2) * 20
    pairs[:, 1] = np.tile([-1, 1], 10)
    between = pairs[2 * random.integers(10, size=500)] + random.standard_normal((500, 32), np.float32) / 8
    between[:, 1] = random.random(500) * 1e-5
    weights = np.repeat([1, 1e-12], [20, 500])
    screens = screens_with_the_same_bits(dev, np.vstack([pairs, between]), 20, {}, weights=weights)
    assert screens[-1] == "int8"


@pytest.mark.parametrize("work", [1_200_000, 10**9])
def test_rows_may_span_chunks_runs_and_batches(random, monkeypatch, work):
    monkeypatch.setattr(kmeans_screen, "MAX_BATCH_ROWS", 2 * RUN_ALIGNMENT_ROWS)
    x = decaying(1500, 32, random)
    with wn.Device(limits={"max_storage_buffer_binding_size": 2**16}) as capped:
        screens = screens_with_the_same_bits(capped, x, 30, {"submission_work": work})
    assert screens == ["float32", "int8", "int8", "int8"]


def test_a_prefix_is_fitted_only_where_the_centroids_have_leading_axes(dev, random):
    tuning = {"min_prefix_products": 0}
    leading = decaying(1500, 128, random, power=2)
    assert screens_with_the_same_bits(dev, leading, 300, tuning, iterations=1) == ["int8", "prefix"]
    isotropic = random.standard_normal((1500, 128))
    assert screens_with_the_same_bits(dev, isotropic, 300, tuning, iterations=1) == ["int8", "int8"]


@pytest.mark.parametrize("kind", ["gaussian", "far", "duplicates"])
def test_with_many_centroids_the_first_assignment_is_screened_too(webgpu, random, kind):
    x, _ = HOSTILE["int8"](kind, 900, 32, random)
    assert screens_with_the_same_bits(webgpu, x, 600, {}, iterations=0) == ["int8"]


def test_screens_that_rule_out_too_little_are_given_up(dev, random):
    x = random.standard_normal((900, 40)) + np.where(np.arange(900) % 2, 300, -300)[:, None]
    screens = screens_with_the_same_bits(dev, x, 40, {"forced_components": 16}, iterations=4)
    assert screens == ["float32", "prefix", "int8", "float32", "float32"]


def test_codes_that_do_not_fit_are_done_without_and_none_stay_behind(random):
    x = decaying(8000, 32, random).astype(np.float32)
    screens = []
    for share in (1.35, 3):
        with wn.Device(vram_budget=int(share * x.nbytes)) as device:
            screens.append(screens_with_the_same_bits(device, x, 8, {}, iterations=1)[-1])
            assert device.memory.in_use == 0
    assert screens == ["float32", "int8"]
