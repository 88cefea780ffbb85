name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Lint, the tests and the portability check, which needs Debian's packages
  debian:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python scripts/build_wheels.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl

  # The cross-built wheels, on lavapipe, on Metal in a virtual machine, and on Direct3D 12's WARP
  test:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, wheel: manylinux_2_28_x86_64 }
          - { os: ubuntu-24.04-arm, wheel: manylinux_2_28_aarch64 }
          - { os: macos-15, wheel: macosx_11_0_arm64 }
          - { os: windows-2025, wheel: win_amd64 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      PYTHONSAFEPATH: "1" # So that the checkout does not hide the installed wheel
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: dist
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers
      - run: python -m pip install "$(echo dist/*-${{ matrix.wheel }}.whl)[test]"
      - run: wgpu-native-ffi selftest
      # On Windows, this builds the C library with MinGW, as MSVC is not on the PATH. CMake's programs use MSVC.
      - run: python -m pytest
      - if: runner.os == 'Windows'
        name: Build the C library with MSVC
        shell: cmd
        run: |
          for /f "usebackq delims=" %%i in (`vswhere -latest -property installationPath`) do set "STUDIO=%%i"
          call "%STUDIO%\VC\Auxiliary\Build\vcvars64.bat"
          python -m pytest tests/capi/test_systems.py
