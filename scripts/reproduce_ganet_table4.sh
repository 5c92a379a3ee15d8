#!/usr/bin/env bash
# Trains and scores GANet's Table 4, and writes results/ganet_table4.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce ganet4 "$@"
