"""`aotgemm build` and `aotgemm inspect`."""
