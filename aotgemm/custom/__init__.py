"""Users' own Triton kernels: their signatures and grids, and `aotgemm compile`."""
