"""What Caffe's data layers do: read records, augment them and make batches."""

from converters.data.distortion import distort
from converters.data.transform import Transform, image_blob, label_blob
from converters.data.windows import project

__all__ = ["Transform", "distort", "image_blob", "label_blob", "project"]
