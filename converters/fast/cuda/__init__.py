"""What the tuned paths add on a GPU: CUDA graphs, `torch.compile`, a loss of fixed shapes, and checks of them all."""
