"""The rewrites of a net that do not depend on the device: folding, fusion and mixed precision."""
