"""The whole step as Triton kernels on tensor cores, replayed from a CUDA graph."""
