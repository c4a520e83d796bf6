"""Numba twins of the kernels in `kernels/exact`, with the same names and arguments.

Where a CUDA kernel takes its number of items, its twin takes a range of them, `first` to `last`.
Arguments that belong together come as one tuple, which a CUDA kernel takes spread out.
"""
