"""What Caffe's data layers do: read records, augment them and make batches."""
