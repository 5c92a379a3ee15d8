# Sourced by the other scripts: makes .venv if need be, and sets ROOT and PYTHON.
# EXTRAS names optional dependency groups of pyproject.toml, such as "dev".
# TORCH picks a release, such as "torch==2.11.0", and TORCH_INDEX the package index that torch comes from.
set -euo pipefail

ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
case "$OSTYPE" in
    msys* | cygwin*) PYTHON="$ROOT/.venv/Scripts/python.exe" ;;  # Git Bash on Windows
    *) PYTHON="$ROOT/.venv/bin/python" ;;
esac

# The stamp is written last, so an install that was cut short runs again.
stamp="$ROOT/.venv/installed-${EXTRAS:-base}"
wanted="$ROOT $(cksum < "$ROOT/pyproject.toml")"
torch_stamp="$ROOT/.venv/torch-choice"
torch_choice="${TORCH:-}${TORCH_INDEX:+ from $TORCH_INDEX}"
has_chosen_torch() { [[ -z "$torch_choice" || "$(cat "$torch_stamp" 2>/dev/null)" == "$(cksum <<< "$torch_choice")" ]]; }
installed() { [[ "$(cat "$stamp" 2>/dev/null)" == "$wanted" ]] && has_chosen_torch; }

# Windows has no python3, and the one that comes with macOS is too old.
find_python() {
    for name in python3 python python3.14 python3.13 python3.12 python3.11; do
        if "$name" -c "import sys; sys.exit(sys.version_info < (3, 11))" >/dev/null 2>&1; then
            echo "$name"
            return
        fi
    done
    echo "error: Python 3.11 or newer is needed, and none is on the PATH" >&2
    return 1
}

install_project() {
    echo "Installing into $ROOT/.venv" >&2
    # A first install that was cut short may hold half a package, so it starts again from nothing.
    if [[ -e "$ROOT/.venv/unfinished" || -z "$(ls -A "$ROOT/.venv" 2>/dev/null)" ]]; then
        base="$(find_python)"
        rm -rf "$ROOT/.venv"
        mkdir "$ROOT/.venv"
        touch "$ROOT/.venv/unfinished"
        "$base" -m venv "$ROOT/.venv"
    fi
    # An environment of the user's own, such as uv's, may come without pip.
    if ! "$PYTHON" -m pip --version >/dev/null 2>&1 && ! "$PYTHON" -m ensurepip >/dev/null 2>&1; then
        echo "error: $ROOT/.venv has no working Python with pip; delete it, or move it away" >&2
        exit 1
    fi
    if ! has_chosen_torch; then
        # Another build of the installed release would otherwise count as installed.
        "$PYTHON" -m pip install --quiet --force-reinstall ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "${TORCH:-torch}"
        rm -f "$ROOT"/.venv/installed-*
        cksum <<< "$torch_choice" > "$torch_stamp"
    elif ! "$PYTHON" -c "import torch" 2>/dev/null; then
        # The tested torch where this platform has it. Any release that pyproject.toml allows also works.
        "$PYTHON" -m pip install --quiet "torch==2.13.0" || true
    fi
    (cd "$ROOT" && "$PYTHON" -m pip install --quiet --editable ".${EXTRAS:+[$EXTRAS]}")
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
