"""The ganet family."""
