#!/usr/bin/env bash
# On a machine with a GPU: check_gpu.sh [check|bench|profile] [OPTIONS]. Without a part, all three run in turn.
#   check    the tuned paths on the GPU against the CPU's results and Caffe's recordings; options go to pytest
#   bench    fills in the GPU's part of results/speed.md; options go to `uav-repro bench`
#   profile  trains and scores the full BDIG-Net of Table 6 in the gpu profile; options go to `uav-repro table`
part="${1:-all}"
case "$part" in
    check | bench | profile | all) ;;
    *) sed -n '2,5s/^# //p' "${BASH_SOURCE[0]}" >&2; exit 2 ;;
esac

EXTRAS=dev
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
if ! "$PYTHON" -c "import sys, torch; sys.exit(not torch.cuda.is_available())"; then
    echo "error: the PyTorch in $ROOT/.venv sees no CUDA device" >&2
    exit 1
fi

check() { "$PYTHON" -m pytest "$ROOT/tests/converters/fast/test_accelerator.py" "$@"; }
bench() { "$PYTHON" -P -m repro bench --results "$ROOT/results" "$@"; }
profile() { reproduce bdig6 --profile gpu --only bdig "$@"; }

if [[ "$part" == all ]]; then
    check
    bench
    profile "${@:2}"
else
    "$part" "${@:2}"
fi
