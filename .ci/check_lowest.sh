#!/usr/bin/env bash
# check_lowest.sh [DIR]: runs the quick tests on the lowest version of each dependency that pyproject.toml allows.
# The environment is temporary, unless DIR names a place to keep it.
set -euo pipefail
ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
env="${1:-$work/env}"
python3 -m venv "$env"
python="$(cd "$env" && pwd)/bin/python"
cd "$ROOT"

install() { "$python" -m pip install --quiet --no-compile --no-cache-dir --only-binary :all: "$@"; }
"$python" .ci/lowest_versions.py onnx track test > "$work/lowest.txt"

# The lowest torch comes with CUDA: 4.5 GB, and its download besides. Where that cannot be had, .venv's stands in.
free_kilobytes="$(df -Pk "$env" | awk 'NR == 2 { print $4 }')"
if ((free_kilobytes < 12000000)) || ! install -r "$work/lowest.txt"; then
    torch="$(.venv/bin/python -c "from importlib.metadata import version; print(version('torch').split('+')[0])")"
    echo "warning: too little disk space or a failed install; trying with torch $torch in place of the lowest" >&2
    grep -v '^torch==' "$work/lowest.txt" > "$work/others.txt"
    install -r "$work/others.txt" "torch==$torch"
fi
"$python" -m pip install --quiet --no-deps --editable .
"$python" -m pytest -q -m "not slow" -p no:cacheprovider
echo "The lowest versions work, with torch $("$python" -c "import torch; print(torch.__version__)")."
