"""A run as one ONNX file, from pixels to boxes."""
