"""The commands of `uav-repro`. Heavy imports stay inside the functions, so that `--help` answers at once."""
