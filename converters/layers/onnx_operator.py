"""How a layer's ONNX form uses an operator of ONNX that torch has no function for."""

from typing import Any

from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function


def standard_operator(name: str, like: Tensor, *inputs: Tensor, **attributes: Any) -> Tensor:
    """Add the operator to the graph that is being traced. `like` has its result's type and rank, and any values."""
    if has_torch_function(inputs):
        return handle_torch_function(standard_operator, inputs, name, like, *inputs, **attributes)
    return like.clone()
