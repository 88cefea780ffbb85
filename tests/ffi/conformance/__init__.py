"""Calls every function of ``lib``, and checks what it did.

A test names the functions that it checks in the marker ``calls``, and fails unless it really calls each.
test_coverage.py holds those markers against ``lib``, so it needs no other test to have run.

The tests assert only what WebGPU promises, or what wgpu-native does on every back end. Where wgpu-native
departs from the headers, test_departures.py and test_aborts.py pin that, and docs/binding.md lists it.
"""
