"""Layers whose tops are inputs of the net. In their shapes, 0 is a size that only the data could tell."""

from converters.layers.registry import MANY, Layer, Shape, Translation, register_layer

# Fields of other forks that only change how examples are read. The net loads, and its tops must be passed to it.
_NVIDIA_RESIZING = ("img_rand_resize", "rand_resize_ratio", "vertical_stretch", "horizontal_stretch")
_READING_FIELDS = (
    *(f"transform_param.{name}_{end}" for name in _NVIDIA_RESIZING for end in ("lower", "upper")),
    *("transform_param.allow_upscale", "image_data_param.short_side", "data_param.side"),
    *(
        f"annotated_data_param.{name}"
        for name in ("yolo_data_type", "yolo_data_jitter", "single_class", "seg_scales", "train_diffcult")
    ),
)


def _for_each_top(layer: Layer, shapes: list[Shape]) -> Translation:
    layer.require(len(shapes) in (0, 1, len(layer.proto.top)), "needs one shape, or one for each top")
    for shape in shapes:
        layer.require(min(shape, default=1) > 0, f"a top would have the shape {shape}")
    return Translation(None, shapes * len(layer.proto.top) if len(shapes) == 1 else shapes)


@register_layer("Input", bottoms=0, tops=(1, MANY))
def input_(layer: Layer) -> Translation:
    return _for_each_top(layer, [tuple(shape.dim) for shape in layer.proto.input_param.shape])


@register_layer(
    "DummyData", bottoms=0, tops=(1, MANY), note="A top that the caller does not pass comes from its filler."
)
def dummy_data(layer: Layer) -> Translation:
    param, tops = layer.proto.dummy_data_param, len(layer.proto.top)
    layer.require(len(param.data_filler) in (0, 1, tops), "needs one data_filler, or one for each top")
    legacy = [param.num, param.channels, param.height, param.width]
    if not any(legacy):
        return _for_each_top(layer, [tuple(shape.dim) for shape in param.shape])
    fitting = not param.shape and all(len(sizes) in (1, tops) for sizes in legacy)
    layer.require(fitting, "needs either shape, or num, channels, height and width, once or for each top")
    return _for_each_top(layer, [tuple(sizes[top % len(sizes)] for sizes in legacy) for top in range(tops)])


@register_layer("MemoryData", bottoms=0, tops=2)
def memory_data(layer: Layer) -> Translation:
    param = layer.proto.memory_data_param
    return _for_each_top(layer, [(param.batch_size, param.channels, param.height, param.width), (param.batch_size,)])


@register_layer(
    "Data",
    "AnnotatedData",
    blocks=_READING_FIELDS,
    bottoms=0,
    tops=(1, 2),
    note="Reads LMDB. With LevelDB, the caller passes the tops.",
)
def lmdb_data(layer: Layer) -> Translation:
    param = layer.proto.data_param
    labels = (1, 1, 1, 8) if layer.proto.type == "AnnotatedData" else (param.batch_size,)
    return _batches(layer, param.batch_size, _transformed_shape(layer), labels)


@register_layer("ImageData", blocks=_READING_FIELDS, bottoms=0, tops=(1, 2), note="Reads its list of images.")
def image_data(layer: Layer) -> Translation:
    param = layer.proto.image_data_param
    declared = _transformed_shape(layer, (3 if param.is_color else 1, param.new_height, param.new_width))
    return _batches(layer, param.batch_size, declared, (param.batch_size,))


@register_layer("HDF5Data", bottoms=0, tops=(1, MANY), note="Reads its list of files.")
def hdf5_data(layer: Layer) -> Translation:
    param = layer.proto.hdf5_data_param
    return _batches(layer, param.batch_size, (0, 0, 0), (param.batch_size,))


@register_layer("WindowData", bottoms=0, tops=2, note="The caller passes the tops.")
def window_data(layer: Layer) -> Translation:
    batch = layer.proto.window_data_param.batch_size
    return _batches(layer, batch, _transformed_shape(layer, (3, 0, 0)), (batch,))


@register_layer("VideoData", bottoms=0, tops=(1, 2), note="SSD's frames or C3D's clips. The caller passes the tops.")
def video_data(layer: Layer) -> Translation:
    param = layer.proto.video_data_param
    if not param.HasField("source"):
        return _batches(layer, layer.proto.data_param.batch_size, _transformed_shape(layer, (3, 0, 0)), ())
    channels, *size = _transformed_shape(layer, (3 if param.is_color else 1, param.new_height, param.new_width))
    return _batches(layer, param.batch_size, (channels, param.new_length, *size), (param.batch_size,))


@register_layer("DenseImageData", bottoms=0, tops=2, note="From SegNet. The caller passes the tops.")
def dense_image_data(layer: Layer) -> Translation:
    param = layer.proto.dense_image_data_param
    size = (param.crop_height or param.new_height, param.crop_width or param.new_width)
    image = _transformed_shape(layer, (3 if param.is_color else 1, *size))
    divisor = param.label_divide_factor if image[1:] == (param.new_height, param.new_width) else 1
    return _batches(layer, param.batch_size, image, (param.batch_size, 1, *(n // divisor for n in image[1:])))


@register_layer(
    "BoxData", bottoms=0, tops=2, blocks=_READING_FIELDS, note="From caffe-yolov2. The caller passes the tops."
)
def box_data(layer: Layer) -> Translation:
    batch = layer.proto.data_param.batch_size
    return _batches(layer, batch, _transformed_shape(layer), (batch, 150))


def _batches(layer: Layer, batch: int, item: Shape, labels: Shape) -> Translation:
    layer.require(batch, "needs a batch_size")
    return Translation(None, [(batch, *item)] + [labels] * (len(layer.proto.top) - 1))


def _transformed_shape(layer: Layer, source: Shape = (0, 0, 0)) -> Shape:
    """The (C, H, W) of an image after the layer's transform_param has cropped or resized it."""
    param = layer.proto.transform_param
    channels = len(param.mean_value) if len(param.mean_value) > 1 else source[0]
    return (
        1 if param.force_gray else 3 if param.force_color else channels,
        param.crop_h or param.crop_size or param.resize_param.height or source[1],
        param.crop_w or param.crop_size or param.resize_param.width or source[2],
    )
