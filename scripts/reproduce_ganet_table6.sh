#!/usr/bin/env bash
# Trains and scores GANet's Table 6, and writes results/ganet_table6.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce ganet6 "$@"
