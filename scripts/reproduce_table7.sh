#!/usr/bin/env bash
# Trains and scores BDIG-Net's Table 7, and writes results/bdig_table7.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce bdig7 "$@"
