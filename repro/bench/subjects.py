"""The nets that are timed, with random weights that keep every layer's values in a normal range."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import torch

from converters import Net
from converters.formats import Message, to_text
from converters.layers import DetectionOutput
from repro.data.known import XDUAV_CLASSES
from repro.families import NETS, output_layers, recipe_of


def deploy_definition(name: str, profile: str, size: int) -> Message:
    recipe = recipe_of(name, profile).changed(size=size)
    return NETS[name].build(name, recipe, len(XDUAV_CLASSES), training=False)


def to_heads(definition: Message) -> Message:
    """Return the net without its priors, decoding and suppression, which the peers do not have."""
    trunk, dropped = deepcopy(definition), set[str]()
    del trunk.layer[:]
    for layer in definition.layer:
        if layer.type == "PriorBox" or output_layers([layer]) or dropped.intersection(layer.bottom):
            dropped.update(layer.top)
        else:
            trunk.layer.append(layer)
    return trunk


def _is_unfilled(blobs: Sequence[torch.Tensor]) -> bool:
    return bool(blobs) and blobs[0].ndim == 4 and not blobs[0].any()


@torch.no_grad()
def random_net(definition: Message, path: Path | None = None) -> Net:
    """Build a net with random weights. With its own fillers, activations would fade into slow denormal numbers."""
    net = Net(path or Path(f"{definition.name}.prototxt"), definition=definition)
    generator = torch.Generator().manual_seed(0)
    for node in net.nodes:
        if node.type == "BatchNorm":
            _, variance, count = node.blobs[:3]
            variance.fill_(1)
            count.fill_(1)
        elif node.type.endswith(("Convolution", "Depthwise", "InnerProduct")) or _is_unfilled(node.blobs):
            weight = node.blobs[0]
            weight.normal_(0, (1.5 / weight[0].numel()) ** 0.5, generator=generator)
    return net


@torch.no_grad()
def limit_candidates(net: Net, image: torch.Tensor) -> None:
    """Let the ARM pass one prior in fifty, as a trained one might. With random weights it passes them all."""
    for node in net.nodes:
        if isinstance(node.module, DetectionOutput) and len(node.bottoms) > 3:
            (objectness,) = net.run({"data": image}, node.bottoms[3:4]).values()
            node.module.objectness_threshold = float(objectness.reshape(-1, 2)[:, 1].quantile(0.98))


def save_files(net: Net, folder: Path) -> tuple[Path, Path]:
    """Write the net's deploy.prototxt and caffemodel, and return their paths."""
    deploy, weights = folder / "deploy.prototxt", folder / "weights.caffemodel"
    deploy.write_text(to_text(net.definition))
    net.save(weights)
    return deploy, weights


def random_image(size: int) -> torch.Tensor:
    return torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))


def random_inputs(net: Net) -> dict[str, torch.Tensor]:
    """Return inputs of the net's declared shapes, but with one image where it declares a batch."""
    generator = torch.Generator().manual_seed(0)
    shapes = {name: (1, *shape[1:]) if len(shape) == 4 else shape for name, shape in net.inputs.items()}
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
