"""Runs a built library on a GPU. Needs neither compiler."""
