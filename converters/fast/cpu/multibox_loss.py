"""MultiBoxLoss on its kernel, for the settings that SSD and RefineDet use."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from converters.fast.cpu.kernels.multibox_loss import Scratch, multibox_loss
from converters.fast.cpu.memory import checked
from converters.fast.cpu.schedule import run_now
from converters.layers.loss import normalized
from converters.layers.multibox_loss import MultiBoxLoss


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: MultiBoxLoss, *bottoms: Tensor) -> Tensor:
        names = ("loc", "conf", "priors", "labels", "arm_conf", "arm_loc")
        given: dict[str, Any] = dict.fromkeys(names)
        given.update(zip(names, (checked(x).contiguous() for x in bottoms), strict=False))
        batch, count, rows = len(given["loc"]), given["priors"].shape[2] // 4, given["labels"].numel() // 8
        of_loc, of_conf = torch.empty_like(given["loc"]), torch.empty_like(given["conf"])
        given |= {"of_loc": of_loc, "of_conf": of_conf, "results": of_loc.new_empty(batch, 2)}
        scratch = Scratch(count, layer.classes, rows).size
        run_now(multibox_loss, tasks=batch, scratch=scratch, count=count, rows=rows, layer=layer, **given)
        total, positives = given["results"].sum(0)
        factor = normalized(torch.ones_like(total), layer.normalization, batch, batch * count, positives)
        ctx.save_for_backward(of_loc, of_conf, factor)
        return total * factor

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_loc, of_conf, factor = ctx.saved_tensors
        factor = factor * gradient
        return None, of_loc * factor, of_conf * factor, *[None] * (len(ctx.needs_input_grad) - 3)


class NativeMultiBoxLoss(MultiBoxLoss):
    """Bottoms that do not fit each other go to the plain layer, which reports what is wrong with them."""

    @staticmethod
    def suits(layer: MultiBoxLoss) -> bool:
        usual = layer.code == "CENTER_SIZE" and layer.smooth_l1 and not (layer.logistic or layer.ignore_cross_boundary)
        return usual and layer.overlap_threshold is not None and layer.negative_ratio is not None

    def forward(self, loc: Tensor, conf: Tensor, priors: Tensor, labels: Tensor, *arm: Tensor) -> Tensor:
        values = len(loc) * (priors.shape[2] // 4)
        sizes = zip((loc, conf, *arm), (4, self.classes, 2, 4), strict=False)
        if values and all(x.numel() == values * size for x, size in sizes) and self._in_range(labels, len(loc)):
            return _Loss.apply(self, loc, conf, priors, labels, *arm)
        return super().forward(loc, conf, priors, labels, *arm)

    def _in_range(self, labels: Tensor, batch: int) -> bool:
        images, classes = labels.detach().reshape(-1, 8).numpy().T[:2]
        known = (classes >= 0) & ((classes < self.classes) | (self.classes == 2))  # two classes stand for any object
        return bool(((images < 0) | ((images < batch) & known)).all())
