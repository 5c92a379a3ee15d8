#!/usr/bin/env bash
# Trains and scores GANet's Table 7, and writes results/ganet_table7.md. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce ganet7 "$@"
