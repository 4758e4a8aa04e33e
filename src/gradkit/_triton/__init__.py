"""The operators as Triton kernels, for CUDA tensors. Importing this imports no framework.

Rules that every kernel keeps:

- Indices are int64 from the program's number on, and the grid has one dimension.
- An integer argument that equals 1 arrives as a constant, so none is assumed to be a tensor.
- Tiles follow from the shapes and strides alone, and sums go through `summation`, whose order does
  not depend on how the compiler spreads a tile over threads.
- The interpreter and the GPU run the same source; `IN_INTERPRETER` marks the exceptions.
"""
