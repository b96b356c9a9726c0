"""The kernels, and how each is compiled and launched."""
