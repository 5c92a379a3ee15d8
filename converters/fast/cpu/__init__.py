"""The tuned paths on a CPU.

Connected layers form a region (partition.py, region.py). For each input shape, a region is lowered once (lowering/) to
a schedule: a list of kernel launches over buffers with fixed places, which then runs as one native call. The kernels
(kernels/) are written in a small Python language (language.py), and compiled by LLVM for the machine that runs them.
"""
