# Sourced by the other scripts: makes .venv if need be, and sets ROOT and PYTHON.
# EXTRAS names optional dependency groups of pyproject.toml, such as "dev".
set -euo pipefail

ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
PYTHON="$ROOT/.venv/bin/python"

# The stamp is written last, so an install that was cut short runs again.
stamp="$ROOT/.venv/installed-${EXTRAS:-base}"
wanted="$ROOT $(cksum < "$ROOT/pyproject.toml")"
installed() { [[ "$(cat "$stamp" 2>/dev/null)" == "$wanted" ]]; }

install_project() {
    python3 -c "import sys; sys.exit('error: python3 must be 3.11 or newer' if sys.version_info < (3, 11) else 0)"
    echo "Installing into $ROOT/.venv" >&2
    # A first install that was cut short may hold half a package, so it starts again from nothing.
    if [[ -e "$ROOT/.venv/unfinished" || -z "$(ls -A "$ROOT/.venv" 2>/dev/null)" ]]; then
        rm -rf "$ROOT/.venv"
        mkdir "$ROOT/.venv"
        touch "$ROOT/.venv/unfinished"
        python3 -m venv "$ROOT/.venv"
    fi
    # An environment of the user's own, such as uv's, may come without pip.
    if ! "$PYTHON" -m pip --version >/dev/null 2>&1 && ! "$PYTHON" -m ensurepip >/dev/null 2>&1; then
        echo "error: $ROOT/.venv has no working Python with pip; delete it, or move it away" >&2
        exit 1
    fi
    # The tested torch where this platform has it. Any release that pyproject.toml allows also works.
    if [[ -n "${TORCH:-}" ]]; then
        "$PYTHON" -m pip install --quiet "$TORCH"
    elif ! "$PYTHON" -c "import torch" 2>/dev/null; then
        "$PYTHON" -m pip install --quiet "torch==2.13.0" || true
    fi
    "$PYTHON" -m pip install --quiet --editable "$ROOT${EXTRAS:+[$EXTRAS]}"
    rm -f "$ROOT/.venv/unfinished"
    echo "$wanted" > "$stamp"
}

if ! installed; then
    (
        # The jobs of an array start together; one installs, and the others wait for it.
        if command -v flock >/dev/null; then flock 9; fi
        if ! installed; then install_project; fi
    ) 9>"$ROOT/.venv.lock"
fi

# reproduce TABLE [OPTIONS]: runs and results stay in the checkout, from whichever folder the script is called.
reproduce() {
    exec "$PYTHON" -P -m repro table "$1" --runs "$ROOT/runs" --results "$ROOT/results" "${@:2}"
}
