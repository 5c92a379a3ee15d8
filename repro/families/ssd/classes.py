"""Changing the number of classes that the prototxts of an SSD or RefineDet score."""

from converters.formats import Message
from repro.errors import ReproError

_REARRANGING = ("Flatten", "Softmax", "Sigmoid", "Reshape", "Concat", "Permute")


def set_classes(train: Message, deploy: Message, output: Message, classes: int) -> dict[str, int]:
    """See `Family.set_classes`. The heads are found by following the scores back from the output layer."""
    param = output.detection_output_param
    before, after = param.num_classes, classes + 1
    if len(output.bottom) < 3 or not param.share_location or param.background_label_id:
        raise ReproError(f"layer {output.name!r}: fine-tuning needs an SSD's, with share_location and background 0")
    scoring = _scoring_layers(deploy, output)
    heads = {layer.name: layer.convolution_param.num_output // before for layer in scoring if _is_head(layer)}
    param.num_classes = after
    for loss in train.layer:
        # RefineDet's first loss tells objects from the background, by heads of its own.
        if loss.type == "MultiBoxLoss" and any(layer.name in heads for layer in _scoring_layers(train, loss)):
            loss.multibox_loss_param.num_classes = after
            scoring += _scoring_layers(train, loss)
    for layer in scoring:
        if _is_head(layer):
            layer.convolution_param.num_output = heads[layer.name] * after
        elif layer.type == "Reshape" and layer.reshape_param.shape.dim[-1] == before:
            layer.reshape_param.shape.dim[-1] = after
    return heads


def _is_head(layer: Message) -> bool:
    return bool(layer.type == "Convolution" and layer.convolution_param.group == 1)


def _scoring_layers(net: Message, reader: Message) -> list[Message]:
    """The convolutions that give the class scores in `reader`'s second bottom, and the layers in between."""
    wanted, layers = {reader.bottom[1]}, []
    for layer in reversed(net.layer):
        if not wanted.isdisjoint(layer.top):
            if not _is_head(layer) and layer.type not in _REARRANGING:
                raise ReproError(f"layer {layer.name!r}: fine-tuning needs class scores from plain convolutions")
            wanted = wanted - set(layer.top) | set(() if _is_head(layer) else layer.bottom)
            layers.append(layer)
    return layers
