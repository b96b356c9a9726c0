"""Checks a built library on a GPU, against float64."""
