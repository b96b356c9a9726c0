"""Kernels for every architecture."""
