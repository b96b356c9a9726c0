"""Files, the C compiler and the dynamic loader."""
