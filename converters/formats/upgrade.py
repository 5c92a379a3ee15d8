"""Old forms of a net (V1 `layers`, `input:` headers) rewritten in the current format."""

from converters.errors import CaffeError
from converters.formats.schema import Message, enum_name, pb

# V1 types whose name is not simply the enum's words in title case.
_IRREGULAR_TYPES = {name.upper(): name for name in ("AbsVal", "ArgMax", "BNLL", "LRN", "MVN", "ReLU", "TanH")}
_IRREGULAR_TYPES |= {"HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output", "SOFTMAX_LOSS": "SoftmaxWithLoss"}
# V1 keeps one list for each field of what is now a ParamSpec.
_PARAM_LISTS = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}


def upgrade_net(net: Message, origin: str) -> Message:
    if net.layers and net.layer:
        raise CaffeError(f"{origin}: mixes `layer` with V1 `layers` entries")
    upgraded = pb.NetParameter(name=net.name, force_backward=net.force_backward, state=net.state)
    upgraded.layer.extend(_input_layers(net, origin))
    upgraded.layer.extend(net.layer)
    upgraded.layer.extend(_upgrade_layer(old, origin) for old in net.layers)
    for layer in upgraded.layer:
        _move_transform_fields(layer)
        if layer.dropout_param.sample_weights_test:  # Bayesian SegNet's way to say the same
            layer.phase = "TRAIN"
    for layer in [layer for layer in upgraded.layer if layer.type == "RegionLoss"]:
        _bypass_without_anchors(upgraded, layer)
    return upgraded


def _input_layers(net: Message, origin: str) -> list[Message]:
    dims = list(net.input_dim)
    shapes = [list(shape.dim) for shape in net.input_shape] + [dims[i : i + 4] for i in range(0, len(dims), 4)]
    if len(dims) % 4 or (shapes and len(shapes) != len(net.input)):
        raise CaffeError(f"{origin}: each `input` needs one input_shape or four input_dim")
    layers = [pb.LayerParameter(name=name, type="Input", top=[name]) for name in net.input]
    for layer, shape in zip(layers, shapes, strict=False):
        layer.input_param.shape.add(dim=shape)
    return layers


def _upgrade_layer(old: Message, origin: str) -> Message:
    if old.HasField("layer"):
        raise CaffeError(f"{origin}: layer {old.layer.name!r} is in the V0 format; run Caffe's upgrade_net_proto_text")
    kind = enum_name(old, "type")
    values = {field.name: value for field, value in old.ListFields() if field.name not in _PARAM_LISTS}
    layer = pb.LayerParameter(**values | {"type": _IRREGULAR_TYPES.get(kind, kind.title().replace("_", ""))})
    for old_name, name in _PARAM_LISTS.items():
        for index, value in enumerate(getattr(old, old_name)):
            setattr(layer.param[index] if index < len(layer.param) else layer.param.add(), name, value)
    return layer


def _move_transform_fields(layer: Message) -> None:
    for source in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for name in ("scale", "mean_file", "crop_size", "mirror"):
            if source.HasField(name):
                setattr(layer.transform_param, name, getattr(source, name))
                source.ClearField(name)


def _bypass_without_anchors(net: Message, loss: Message) -> None:
    """YOLOv2 nets that were converted from Darknet end in a RegionLoss that has no anchors, and so cannot run.

    In the TEST phase it is left out, which makes the map before it the net's output.
    """
    if not (loss.region_loss_param.biases or loss.include or loss.exclude):
        loss.include.add(phase="TRAIN")
        net.layer.add(name=loss.name, type="Silence", bottom=loss.bottom[1:]).include.add(phase="TEST")
