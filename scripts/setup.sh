# Sourced by the other scripts: makes .venv if need be, and sets ROOT and PYTHON.
# EXTRAS names optional dependency groups of pyproject.toml, such as "dev".
set -euo pipefail

ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
PYTHON="$ROOT/.venv/bin/python"

# The stamp is written last, so an install that was cut short runs again.
stamp="$ROOT/.venv/installed-${EXTRAS:-base}"
wanted="$ROOT $(cksum < "$ROOT/pyproject.toml")"
if [[ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]]; then
    echo "Installing into $ROOT/.venv" >&2
    repair=()
    if [[ -e "$ROOT/.venv/installing" ]] || ! "$PYTHON" -m pip --version >/dev/null 2>&1; then
        repair=(--clear)  # pip would take a half-written package for a whole one
    fi
    python3 -m venv ${repair[@]+"${repair[@]}"} "$ROOT/.venv"
    touch "$ROOT/.venv/installing"
    # The tested torch where this platform has it. Any release that pyproject.toml allows also works.
    "$PYTHON" -c "import torch" 2>/dev/null || "$PYTHON" -m pip install --quiet "${TORCH:-torch==2.13.0}" || true
    "$PYTHON" -m pip install --quiet --editable "$ROOT${EXTRAS:+[$EXTRAS]}"
    rm "$ROOT/.venv/installing"
    echo "$wanted" > "$stamp"
fi

# reproduce TABLE [OPTIONS]: runs and results stay in the checkout, from whichever folder the script is called.
reproduce() {
    exec "$PYTHON" -P -m repro table "$1" --runs "$ROOT/runs" --results "$ROOT/results" "${@:2}"
}
