"""Users' own Triton kernels: a spec's `kernels`, and `aotgemm compile`."""
