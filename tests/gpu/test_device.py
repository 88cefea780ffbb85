import logging

import numpy as np
import pytest
from helpers import NO_DRIVER, SCALE, native_counts, run_script

import wgpu_native_ffi as wn
from wgpu_native_ffi.gpu.runtime import capabilities


def test_a_device_has_all_of_its_adapters_limits(dev):
    assert dev.info in wn.adapters() and wn.is_available()
    assert dict(dev.limits) == dev.info.limits
    for_textures = {"float32-filterable", "texture-adapter-specific-format-features"}
    usable = {"immediates", "shader-f16", "subgroup", "timestamp-query", *for_textures}
    assert dev.features == dev.info.features & usable
    assert 2**28 < dev.memory.budget <= 10 * 2**30 and dev.timeout == 30
    assert all(dev.handles) and dev.handles._fields == ("instance", "adapter", "device", "queue")


def test_limits_can_be_lowered_and_features_left_out(plain):
    assert plain.limits["max_compute_workgroup_storage_size"] == 16_384
    assert plain.limits["min_storage_buffer_offset_alignment"] == 256
    assert not plain.features


def test_an_adapter_is_chosen_by_info_position_or_part_of_its_name():
    first = wn.adapters()[0]
    for choice in (first, 0, first.name[1:7].upper()):
        with wn.Device(adapter=choice) as device:
            assert device.info == first


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"adapter": "no such card"}, wn.NoAdapterError, "The adapters are 0: "),
        ({"adapter": 99}, wn.NoAdapterError, "99"),
        ({"adapter": 1.5}, wn.InputError, "position"),
        ({"limits": {"max_speed": 1}}, wn.InputError, "max_buffer_size"),
        ({"limits": {"max_buffer_size": 2**63}}, wn.DeviceRequestError, "beyond the adapter's"),
        ({"limits": {"max_buffer_size": -1}}, wn.InputError, "max_buffer_size"),
        ({"limits": {"min_storage_buffer_offset_alignment": 300}}, wn.InputError, "power of two"),
        ({"features": ["warp-drive"]}, wn.DeviceRequestError, "no feature 'warp-drive'"),
        ({"features": "shader-f16"}, wn.InputError, "collection"),
        ({"vram_budget": 0}, wn.InputError, "vram_budget"),
        ({"timeout": float("inf")}, wn.InputError, "timeout"),
        ({"timeout": None}, wn.InputError, "timeout"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing_behind(dev, options, error, message):
    before = native_counts(dev)
    with pytest.raises(error, match=message):
        wn.Device(**options)
    assert native_counts(dev) == before


def test_a_native_refusal_carries_its_message_and_releases_the_adapter(dev, monkeypatch):
    too_many = wn.ffi.new("WGPULimits *", {"maxBindGroups": 4000})
    monkeypatch.setattr(capabilities, "required_limits", lambda *_: too_many)
    before = native_counts(dev)
    with pytest.raises(wn.DeviceRequestError, match=r"Limit '\w+' value"):
        wn.Device()
    assert native_counts(dev) == before


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_a_device_takes_everything_with_it(dev, ending):
    before = native_counts(dev)
    device = wn.Device()
    source, out = device.upload(np.ones(9, np.float32)), device.zeros(9)
    steps = device.sequence()
    steps.add(device.kernel(SCALE), source, out, np.float32(2), groups=1)
    steps.run()
    assert out.read()[0] == 2
    if ending == "closed":
        steps.run()
        device.close()
    else:
        del device, source, out, steps
    assert native_counts(dev) == before


def test_a_closed_device_refuses_every_call():
    device = wn.Device()
    buffer, kernel = device.zeros(4), device.kernel(SCALE)
    device.close()
    device.close()
    calls = [buffer.read, buffer.clear, device.wait, device.sequence, lambda: device.zeros(1)]
    calls += [lambda: device.handles, lambda: device.kernel(SCALE), lambda: wn.FlatIndex(2, device=device)]
    for call in [*calls, lambda: kernel(buffer, buffer, np.float32(1), groups=1)]:
        with pytest.raises(wn.StateError, match="closed"):
            call()
    buffer.close()
    assert device.memory.in_use == 0


def test_native_messages_go_to_logging(caplog):
    with caplog.at_level(logging.DEBUG, "wgpu_native_ffi"):
        wn.Device().close()
    wn.adapters()  # Back to the usual level
    assert any(record.name == "wgpu_native_ffi.native" and record.message for record in caplog.records)


def test_nothing_is_printed_and_the_environment_is_left_as_it_was():
    script = """
        import os
        wn.adapters()
        wn.Device().zeros(3).read()
        assert "XDG_RUNTIME_DIR" not in os.environ
    """
    assert run_script(script, env={"XDG_RUNTIME_DIR": None}) == ""


def test_init_makes_the_process_wide_device_once():
    run_script("""
        first = wn.init(vram_budget=2**20)
        with pytest.raises(wn.StateError, match="exists already, with other options"):
            wn.init(vram_budget=2**21)
        assert wn.init(vram_budget=2**20) is wn.init() is first
        assert wn.default_device() is first and first.memory.budget == 2**20
        first.close()
        assert wn.default_device() is wn.default_device() is not first
    """)


@pytest.mark.linux
def test_without_a_driver_the_error_says_what_to_install():
    script = """
        assert wn.adapters() == [] and not wn.is_available()
        with pytest.raises(wn.NoAdapterError, match="mesa-vulkan-drivers.*wgpu-native says: .+"):
            wn.Device()
    """
    run_script(script, env=NO_DRIVER)
