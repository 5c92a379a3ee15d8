#!/usr/bin/env bash
# Builds the wheel, installs it outside the checkout, and runs the main job of each command from there.
set -euo pipefail
ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
work="$(mktemp -d "${TMPDIR:-/tmp}/wheel check.XXXXXX")"
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir source
cp -r "$ROOT"/{converters,repro,pyproject.toml,README.md,LICENSE} source
"$ROOT/.venv/bin/python" -m pip wheel --quiet --no-deps ./source
rm -r source
python3 -m venv env
env/bin/python -m pip install --quiet --no-deps ./*.whl
# The dependencies are borrowed from .venv. A path in a .pth file leaves that folder's editable install inactive.
packages() { "$1" -c "import sysconfig; print(sysconfig.get_path('purelib'))"; }
packages "$ROOT/.venv/bin/python" > "$(packages env/bin/python)/borrowed.pth"
env/bin/python -c "import repro, sys; assert repro.__file__.startswith(sys.prefix), repro.__file__"

env/bin/uav-repro prototxt --out prototxt
diff -r prototxt "$ROOT/prototxt"
env/bin/prototxt2torch prototxt/bdig/deploy.prototxt | tail -n 3
env/bin/uav-repro table ganet7 --iterations 20
run=(runs/generated-demo/ganet-*)
env/bin/uav-repro detect "${run[0]}" results/plots --out found
env/bin/prototxt2torch "${run[0]}/deploy.prototxt" "${run[0]}/weights.caffemodel" -o model | tail -n 3
test -s results/ganet_table7.md -a -s found/counts.csv -a -s model/model.py
env/bin/uav-repro detect aerial "$ROOT/docs/demo.jpg" --out shipped
echo "The wheel works."
