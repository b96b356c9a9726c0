"""The GEMM kernel families and the helper kernels."""
