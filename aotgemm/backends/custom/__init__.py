"""Compiles a user's own Triton kernel."""
