"""CPU kernels, written in Python and compiled by LLVM for the vector units of the machine that runs them.

Images are float32 and channels-last throughout.
"""
