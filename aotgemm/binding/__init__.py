"""Calls a built library from Python. Needs neither compiler."""
