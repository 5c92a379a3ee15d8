"""Training on a GPU goes through torch.compile."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_VARIANTS = 256


class Compiled:
    """Runs a function through torch.compile. A call with new shapes compiles its backward pass as well."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.compiled = torch.compile(function, **options)

    def __call__(self, *arguments: Tensor) -> Any:
        with (
            # All nets of a process share this code, and after eight variants torch would stop compiling it.
            torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS),
            # A compiler that failed only in the backward pass would do so too late to go on without it.
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        ):
            return self.compiled(*arguments)
