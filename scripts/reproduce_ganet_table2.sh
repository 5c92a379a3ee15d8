#!/usr/bin/env bash
# Trains and scores GANet's Table 2, and writes results/ganet_table2.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce ganet2 "$@"
