"""Starting values that a prototxt's fillers cannot express, because they depend on the training images."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from converters import Net
from repro.data.dataset import Sample
from repro.preprocessing import Preprocessing
from repro.recipe import Augmentation
from repro.training.batches import Batches

_IMAGES = 16  # on which a layer's input statistics are measured
_EPS = 1e-5  # BatchNorm's


def first_images(net: Net, samples: Sequence[Sample], seed: int, wanted: Augmentation, steps: Preprocessing) -> Tensor:
    """Return the first images that the training net will see, however they are divided into batches."""
    source = net.graph.sources[0]
    batches = Batches({0: source.layer}, samples, seed, wanted, steps)
    count = -(-_IMAGES // source.layer.proto.data_param.batch_size)
    return torch.cat([batches[index][source.tops[0]] for index in range(count)])[:_IMAGES]


@torch.no_grad()
def start_as_identity(net: Net, gains: Mapping[str, float], images: Tensor) -> None:
    """Make each layer that `gains` names pass the features of the layers below it on.

    A convolution copies each channel, and its Scale restores the mean and variance that its BatchNorm takes away, times
    the gain. In a sum, the Scale that ends the first summand starts at the gain times the size of the second.
    """
    scales = {node.tops[0]: node.blobs for node in net.nodes if node.type == "Scale" and len(node.blobs) == 2}
    statistics = [(blob, blob.clone()) for blob in net.buffers()]
    for node in (node for node in net.nodes if node.name in gains):
        gain, is_sum = gains[node.name], node.type == "Eltwise" and node.bottoms[0] in scales
        keeps_width = node.type == "Convolution" and node.blobs[0].shape[0] == node.blobs[0].shape[1]
        if not (is_sum or (keeps_width and node.tops[0] in scales)):
            continue
        x = net.run({net.graph.sources[0].tops[0]: images}, node.bottoms[-1:])[node.bottoms[-1]]
        if is_sum:
            scales[node.bottoms[0]][0].fill_(gain * x.square().mean().sqrt())
        else:
            variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
            nn.init.dirac_(node.blobs[0])
            scales[node.tops[0]][0].copy_(gain * (variance + _EPS).sqrt())
            scales[node.tops[0]][1].copy_(gain * mean)
    for blob, before in statistics:  # these passes are no part of the training
        blob.copy_(before)
