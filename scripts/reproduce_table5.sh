#!/usr/bin/env bash
# Trains and scores BDIG-Net's Table 5, and writes results/bdig_table5.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce bdig5 "$@"
