"""What the tuned paths add on a GPU: CUDA graphs, `torch.compile`, and a loss of fixed shapes."""
