#!/bin/sh
# Usage: ensure-adapter.sh PYTHON
# Where there is no WebGPU adapter, installs Debian's software one if that needs no password.
# It succeeds either way: whatever needs an adapter says so itself.
set -u

has_adapter() {
    "$1" -c 'import sys, wgpu_native_ffi as wn; sys.exit(not wn.is_available())'
}

has_adapter "$1" && exit 0

as_root=""
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if ! command -v apt-get >/dev/null || ! $as_root true 2>/dev/null; then
    echo "There is no WebGPU adapter, and this script may not install one."
    echo "On Debian or Ubuntu: sudo apt-get install mesa-vulkan-drivers"
    exit 0
fi

echo "There is no WebGPU adapter. Installing Debian's mesa-vulkan-drivers, which has a software one."
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq mesa-vulkan-drivers >/dev/null
has_adapter "$1" || echo "There is still no WebGPU adapter."
exit 0
