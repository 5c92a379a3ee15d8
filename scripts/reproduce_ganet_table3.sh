#!/usr/bin/env bash
# Trains and scores GANet's Table 3, and writes results/ganet_table3.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce ganet3 "$@"
