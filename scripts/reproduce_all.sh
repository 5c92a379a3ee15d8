#!/usr/bin/env bash
# Runs every table of both papers, training each net once. Options: --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
reproduce all "$@"
