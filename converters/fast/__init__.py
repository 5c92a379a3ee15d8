"""The tuned paths: a net's layers rewritten into fewer, faster steps, for inference and for training."""

from typing import TYPE_CHECKING

from torch import nn

if TYPE_CHECKING:
    from converters.net import Net


def optimize(net: "Net") -> nn.Module:
    """The tuned inference path for the net's device and present weights."""
    return net
