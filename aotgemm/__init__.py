"""Compiles fused GEMM kernels ahead of time into one small C library."""

__version__ = "0.1.0"
