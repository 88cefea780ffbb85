"""``device=``. Each case that touches the process-wide device has a process of its own."""

import pytest
from helpers import NO_DRIVER, run_script

import wgpu_native_ffi as wn

PRETEND = "import warnings; warnings.simplefilter('error'); wn.AdapterInfo.is_hardware = {}\n"


def test_hardware_is_taken_without_a_word():
    script = (
        "assert {wn.FlatIndex(2, device=d).device for d in (None, 'gpu', 'webgpu')} == {wn.default_device()}"
    )
    run_script(PRETEND.format(True) + script)


def test_a_software_adapter_is_taken_only_when_asked_for():
    script = """
with pytest.warns(RuntimeWarning, match="NumPy.*is software.*Install") as caught:
    assert wn.FlatIndex(2).device == wn.FlatIndex(2).device == "cpu"
assert [warning.filename for warning in caught] == ["<string>"]
with pytest.raises(wn.NoAdapterError, match="is software"):
    wn.FlatIndex(2, device="gpu")
assert wn.FlatIndex(2, device="webgpu").device is wn.default_device()
assert wn.FlatIndex(2).device == "cpu"
wn.default_device().close()
assert wn.init() is wn.FlatIndex(2).device
"""
    run_script(PRETEND.format(False) + script)


@pytest.mark.linux
def test_without_a_driver_numpy_takes_over_with_one_warning():
    script = """
        with pytest.warns(RuntimeWarning, match="No WebGPU adapter.*mesa-vulkan-drivers") as caught:
            assert wn.FlatIndex(2).device == wn.FlatIndex(2).device == "cpu"
        assert len(caught) == 1
        for name in ("gpu", "webgpu"):
            with pytest.raises(wn.NoAdapterError):
                wn.FlatIndex(2, device=name)
    """
    run_script(script, env=NO_DRIVER)


def test_the_variable_replaces_none_only(monkeypatch, dev):
    monkeypatch.setenv("WGPU_NATIVE_FFI_DEVICE", "cpu")
    assert (wn.FlatIndex(2).device, wn.FlatIndex(2, device=dev).device) == ("cpu", dev)
    monkeypatch.setenv("WGPU_NATIVE_FFI_DEVICE", "cuda")
    with pytest.raises(wn.InputError, match=r"WGPU_NATIVE_FFI_DEVICE must be .* not 'cuda'"):
        wn.FlatIndex(2)


@pytest.mark.parametrize("value", ["cuda", 0, ""])
def test_other_values_are_refused(value):
    with pytest.raises(wn.InputError, match="device must be"):
        wn.FlatIndex(2, device=value)


def test_a_device_below_the_kernels_needs_is_refused_by_limit():
    with wn.Device(limits={"max_storage_buffers_per_shader_stage": 4}) as device:  # noqa: SIM117
        with pytest.raises(wn.ValidationError, match="max_storage_buffers_per_shader_stage"):
            wn.FlatIndex(2, device=device)
