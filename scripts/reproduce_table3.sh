#!/usr/bin/env bash
# Trains and scores BDIG-Net's Table 3, and writes results/bdig_table3.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce bdig3 "$@"
