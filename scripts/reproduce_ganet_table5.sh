#!/usr/bin/env bash
# Trains and scores GANet's Table 5, and writes results/ganet_table5.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce ganet5 "$@"
