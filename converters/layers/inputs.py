"""Layers whose tops are inputs of the net. Each gives the shapes that the prototxt declares, as far as it does."""

from converters.formats.files import locate
from converters.layers.registry import MANY, Layer, Shape, Translation, register_layer


@register_layer("Input", bottoms=0, tops=(1, MANY))
def input_(layer: Layer) -> Translation:
    shapes = [tuple(shape.dim) for shape in layer.proto.input_param.shape]
    layer.require(len(shapes) in (0, 1, len(layer.proto.top)), "needs one shape, or one for each top")
    return Translation(None, shapes * len(layer.proto.top) if len(shapes) == 1 else shapes)


@register_layer("Data", "AnnotatedData", bottoms=0, tops=(1, 2))
def lmdb_data(layer: Layer) -> Translation:
    param = layer.proto.data_param
    labels = (1, 1, 1, 8) if layer.proto.type == "AnnotatedData" else (param.batch_size,)
    image = _declared_image(layer)
    if locate(f"{param.source}/data.mdb", layer.path.parent):
        from converters.data.feeds import LmdbFeed

        height, width, channels = LmdbFeed(layer).example(0, 0)[0].shape
        image = (channels, height, width)
    return Translation(None, [(param.batch_size, *image), labels] if all(image) else [])


def _declared_image(layer: Layer) -> Shape:
    """(C, H, W) as transform_param implies it, with 0 for a size that only the data knows."""
    param = layer.proto.transform_param
    return (
        1 if param.force_gray else max(len(param.mean_value), 3),
        param.crop_h or param.crop_size or param.resize_param.height,
        param.crop_w or param.crop_size or param.resize_param.width,
    )


@register_layer("MemoryData", bottoms=0, tops=2)
def memory_data(layer: Layer) -> Translation:
    param = layer.proto.memory_data_param
    return Translation(None, [(param.batch_size, param.channels, param.height, param.width), (param.batch_size,)])
