"""The operators as Triton kernels, for CUDA tensors. Importing this imports no framework.

Rules that every kernel keeps:

- Indices are int64 from the program's number on, and the grid has one dimension.
- The compiler knows of an integer only what the plan marks with `facts`. A marked 1 is no tensor.
- Sizes that vary in training choose among few tiles, as each costs a compilation: `size_to_fit`.
- Tiles follow from the shapes and strides alone, and sums go through `summation`, whose order does
  not depend on how the compiler spreads a tile over threads.
- The interpreter and the GPU run the same source; `IN_INTERPRETER` marks the exceptions.
"""
