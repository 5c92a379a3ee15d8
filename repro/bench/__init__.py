"""`uav-repro bench`: the tuned paths against their peers."""
