#!/bin/sh
# For each Python named, installs HEAD as a wheel, an sdist and a git URL, each into a fresh environment that
# can reach no compiler, and checks a search on every engine. Run it in the checkout.
set -eu
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$root" source
"${1:?Name one or more Python executables.}" -m venv tools
tools/bin/pip install --quiet build
tools/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
mkdir path
for program in git git-upload-pack sh; do ln -s "$(command -v $program)" path/; done

for python in "$@"; do
    for package in dist/*.whl dist/*.tar.gz "git+file://$root"; do
        rm -rf fresh
        "$python" -m venv fresh
        PATH=$work/path CC=false fresh/bin/pip install --quiet --no-cache-dir "$package"
        ls fresh/lib/*/site-packages/wgpu_native_ffi/py.typed >/dev/null
        PATH=$work/path fresh/bin/wgpu-native-ffi demo --rows 2000 >demo.log || { cat demo.log; exit 1; }
        echo "$(fresh/bin/python --version), $package: $(grep -c agrees demo.log) searches agree with brute force"
    done
done
