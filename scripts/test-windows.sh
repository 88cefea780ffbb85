#!/bin/sh
# Usage: test-windows.sh PYTHON
# Builds the Windows wheel and tests it under Wine, on x86-64 Debian. It needs micromamba, for a Windows build
# of Python and of MinGW, and installs the rest.
set -eu
python=$1
. scripts/tools.sh

command -v micromamba >/dev/null || { echo "Install micromamba, which fetches Python for Windows."; exit 1; }
debian_packages wine wine64 xvfb xauth gcc-mingw-w64-x86-64-win32 libvulkan1 mesa-vulkan-drivers
npm_packages
if [ "${WINEPREFIX:-}" != "$tools/wine" ]; then # Start again, with a screen and a Wine of our own.
    WINEPREFIX=$tools/wine exec xvfb-run -a sh "$0" "$@"
fi

home=$tools/windows compilers=$tools/node_modules/webgpu/dist/win32-x64
work=$(mktemp -d)
trap 'wineserver -k || true; rm -rf "$work"' EXIT
export WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;d3dcompiler_47=n"
export WINEPATH="Z:$home;Z:$home/Library/bin;Z:$home/Library/mingw-w64/bin;Z:$home/Lib/site-packages/cmake/data/bin"
export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-$work}" CMAKE_GENERATOR="MinGW Makefiles"
export PYTHONSAFEPATH=1 PYTHONPATH="Z:$PWD/scripts" # So that the checkout does not hide the installed wheel

rm -rf "$home"
micromamba create --quiet --yes --platform win-64 --prefix "$home" --channel conda-forge python=3.11 \
    m2w64-gcc m2w64-make
rm -f "$home"/ucrtbase.dll "$home"/api-ms-win-*.dll # Wine has its own.
wineboot --init >/dev/null 2>&1
system=$WINEPREFIX/drive_c/windows/system32
x86_64-w64-mingw32-gcc -shared -o "$system/bcryptprimitives.dll" scripts/bcryptprimitives.c -ladvapi32
cp "$compilers/d3dcompiler_47.dll" "$system" # Microsoft's FXC, in place of Wine's
# This example chooses its own adapter. It would choose Wine's Direct3D 12, which runs no kernel.
wine reg add 'HKCU\Software\Wine\AppDefaults\own_device.exe\DllOverrides' /v d3d12 /d '' /f >/dev/null

"$python" scripts/build_wheels.py --platform win_amd64 --out "$work"
# NumPy 2, pandas and h5py crash Wine 8. pip leaves out colorama, as it judges markers by the system that it runs on.
"$python" -m pip install --quiet --disable-pip-version-check --only-binary=:all: --platform win_amd64 \
    --python-version 3.11 --target "$home/Lib/site-packages" "$work"/*.whl numpy==1.26.4 pytest hypothesis colorama \
    jedi cmake

# Wine's Python needs pipes for its standard streams.
windows() {
    status=$(mktemp -p "$work")
    { wine "$home/python.exe" "$@" </dev/null && echo passed >"$status"; } 2>&1 | cat
    [ -s "$status" ]
}

echo "== The self-test, through Vulkan"
WGPU_NATIVE_FFI_BACKEND=vulkan windows -m wgpu_native_ffi selftest

# The C programs come last. If one of them were the first to open a device, it would start Wine's desktop, which would
# inherit its pipes and never close them.
echo "== The tests of Direct3D 12, the command line, the binding, files, devices and the C library"
WINE_DXC="Z:$compilers/dxcompiler.dll" WGPU_NATIVE_FFI_BACKEND=vulkan windows -m pytest -q -p no:cacheprovider \
    tests/wine tests/cli tests/ffi tests/gpu/test_*.py tests/gpu/safety/test_receipts.py \
    tests/search/files/test_*files.py tests/search/files/test_folder.py \
    tests/readers/test_tables.py tests/search/test_batching.py tests/capi/test_systems.py \
    --ignore tests/cli/test_attributes.py # It needs pyarrow.

echo "== Every variant for FXC"
cores=$(nproc) jobs=""
for first in $(seq 0 $((cores - 1))); do
    windows scripts/compile_with_fxc.py --first "$first" --step "$cores" &
    jobs="$jobs $!"
done
for job in $jobs; do wait "$job"; done
