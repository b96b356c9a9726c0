"""A stand-in for cuBLAS, made of a library's ops."""
