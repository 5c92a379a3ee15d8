"""Training on a GPU goes through torch.compile."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from converters.errors import first_line

_MOST_VARIANTS = 256


class Compiled:
    """Runs a function through torch.compile. If the compiler fails, it warns and runs the function uncompiled."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function, self.compiled = function, torch.compile(function, **options)

    def __call__(self, *arguments: Tensor) -> Any:
        try:
            # All nets of a process share this code, and after eight variants torch would stop compiling it.
            with torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS):
                return self.compiled(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:
            if self.compiled is self.function:
                raise
            self.compiled = self.function
            result = self.function(*arguments)  # a fault of the net shows here, under its layer's name
            warnings.warn(f"torch.compile failed, so this runs uncompiled: {first_line(error)}", stacklevel=2)
            return result
