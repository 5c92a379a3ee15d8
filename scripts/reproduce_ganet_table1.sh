#!/usr/bin/env bash
# Trains and scores GANet's Table 1, and writes results/ganet_table1.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce ganet1 "$@"
