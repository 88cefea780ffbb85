"""Build the wheels of all platforms on this one: python scripts/build_wheels.py

Nothing is compiled. Each wheel takes wgpu-native from the pinned ``wgpu`` wheel of its platform.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# All have a 64-bit size_t, whose limit build_ffi takes from the Python that runs it.
PLATFORMS = (
    "manylinux_2_28_x86_64",
    "manylinux_2_28_aarch64",
    "macosx_10_9_x86_64",
    "macosx_11_0_arm64",
    "win_amd64",
    "win_arm64",
)
NOT_SOURCE = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "upstream", "_ffi.py")


def pip(*arguments: str | Path, **variables: str) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *map(str, arguments)]
    subprocess.run(command, check=True, env=os.environ | variables)


def build(platform: str, out: Path) -> Path:
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["build-system"]["requires"]
    [wgpu] = [each for each in requirements if each.startswith("wgpu==")]
    with tempfile.TemporaryDirectory() as folder:
        release, source, made = (Path(folder, name) for name in ("release", "source", "made"))
        pip("install", "--no-deps", "--only-binary=:all:", "--platform", platform, "--target", release, wgpu)
        # From a copy, since setuptools would also pack what earlier builds have left in build/.
        shutil.copytree(ROOT, source, ignore=NOT_SOURCE)
        pip("wheel", "--no-deps", "--wheel-dir", made, source, WGPU_NATIVE_FFI_RELEASE=str(release))
        [wheel] = made.iterdir()
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", nargs="+", choices=PLATFORMS, default=PLATFORMS, help="default: all")
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist")
    options = parser.parse_args()
    for platform in options.platform:
        wheel = build(platform, options.out)
        print(f"{wheel}: {wheel.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
