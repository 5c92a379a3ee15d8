"""A net as files that need nothing of this project: PyTorch source, and ONNX."""
