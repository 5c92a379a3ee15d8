#!/usr/bin/env bash
# Trains and scores BDIG-Net's Table 8, and writes results/bdig_table8.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce bdig8 "$@"
