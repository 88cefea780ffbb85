#!/bin/sh
# Usage: check-extras.sh PYTHON
# Installs each extra alone in a fresh environment and uses it: first at its lowest versions, then at its newest.
set -eu
python=${1:?Name a Python executable.}
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$root" source
"$python" -m pip wheel --quiet --no-deps --wheel-dir dist ./source
wheel=$(ls dist/*.whl)
script=$root/scripts/use_extra.py

for extra in $("$python" "$script"); do
    rm -rf fresh
    "$python" -m venv fresh
    lowest=$("$python" "$script" --lowest "$extra")
    # shellcheck disable=SC2086 # It is a list of requirements.
    fresh/bin/pip install --quiet "$wheel[$extra]" $lowest
    fresh/bin/python "$script" "$extra"
    echo "$extra works with $lowest"
    rm -rf fresh
    "$python" -m venv fresh
    fresh/bin/pip install --quiet "$wheel[$extra]"
    fresh/bin/python "$script" "$extra"
    echo "$extra works with its newest versions"
done
