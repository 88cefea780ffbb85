import re

import numpy as np
import pytest
from helpers import NO_DRIVER, run

import wgpu_native_ffi as wn
from wgpu_native_ffi.cli import main
from wgpu_native_ffi.compute import shaders
from wgpu_native_ffi.selftest import reference, runner


def test_it_passes_and_dumps_each_shader_that_it_ran(capsys, tmp_path, dev):
    assert main(["selftest", "--adapter", dev.info.name, "--dump-shaders", str(tmp_path / "new")]) == 0
    report = capsys.readouterr().out
    assert all(each in report for each in (wn.__version__, dev.info.driver, "every kernel has run"))
    passed, total, count = re.search(r"(\d+) of (\d+) checks passed, with (\d+) shaders", report).groups()
    dumped = list((tmp_path / "new").iterdir())
    assert passed == total and len(dumped) == int(count)
    for path in dumped:
        assert dev.module(path.read_text()).entry_points == (f"{path.stem.partition('-')[0]}_main",)


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        ("norms", "+ (80u << 23u)", "+ (79u << 23u)"),
        ("search, dot", "return sums.x; }", "return sums.x * 1.001; }"),
        ("search, dot", ">= terms.w)", ">= terms.w + 0.1)"),
        ("k-means", "+= mean *", "+= 0.5 * mean *"),
        ("k-means with a screen", "= ~nearest.x;", "= 0u;"),
        ("k-means seeding", "u32>(least) + 1u", "u32>(1.0)"),
        ("k-means seeding", "params.first_number + first.y", "0u"),
        ("matmul", "fn finished", "fn oops("),
    ],
)
def test_a_wrong_kernel_fails_its_check_and_the_others_still_run(capsys, monkeypatch, check, right, wrong):
    source, others = shaders.variant_source, "float16 conversions"
    monkeypatch.setattr(
        shaders, "variant_source", lambda name, **chosen: source(name, **chosen).replace(right, wrong)
    )
    monkeypatch.setattr(runner, "CHECKS", {name: runner.CHECKS[name] for name in (check, others)})
    assert main(["selftest"]) == 1
    report = capsys.readouterr().out
    assert re.search(rf"^FAILED .* {check}\n +\S.*^ok .* {others}$.*not run: .*group", report, re.M | re.S)


@pytest.mark.parametrize("got", [[1, 2, np.inf], [1, np.nan, 9e99], [1.1, np.nan, np.inf], [1, np.nan]])
def test_the_comparison_minds_nan_infinity_and_shape(got):
    right = np.array([1, np.nan, np.inf])
    reference.require_close("", right + 1e-3, right, 0.01 * right)
    with pytest.raises(reference.MismatchError):
        reference.require_close("", got, right, 0.01 * right)


def test_an_adapter_that_is_not_there_is_an_error(capsys):
    assert main(["selftest", "--adapter", "no such card"]) == 1
    assert "The adapters are 0: " in capsys.readouterr().err


@pytest.mark.linux
def test_without_a_driver_it_fails_and_still_names_the_system():
    result = run("-m", "wgpu_native_ffi", "selftest", env=NO_DRIVER)
    assert result.returncode == 1 and "Python 3." in result.stdout and "No WebGPU adapter" in result.stderr
