"""Times a built library on a GPU."""
