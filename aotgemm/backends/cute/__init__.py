"""The Hopper kernel, in the CuTe DSL."""
