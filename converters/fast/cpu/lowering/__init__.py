"""Lowering: for each kind of step, a function that adds its kernels to a schedule and states their derivatives."""

from converters.fast.cpu.lowering import activations, arithmetic, fused, normalization, pooling, shapes
from converters.fast.cpu.lowering.registry import LOWERINGS

__all__ = ["LOWERINGS", "activations", "arithmetic", "fused", "normalization", "pooling", "shapes"]
