"""The sizes beyond which a file is refused, before anything is allocated. A value takes four bytes."""

MAX_PROTOTXT_BYTES = 64 << 20
MAX_BINARY_BYTES = 2 << 30  # protobuf's own limit
MAX_BLOB_VALUES = 2**31 - 1  # Caffe's own limit
MAX_WEIGHT_VALUES = 2**30
MAX_HDF5_BYTES = 2 * 4 * MAX_WEIGHT_VALUES + (1 << 20)  # what Adam keeps for the largest net
MAX_LIVE_VALUES = 2**30  # the activations that a forward pass holds at one time, for each item of the batch
