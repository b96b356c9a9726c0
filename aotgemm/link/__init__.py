"""From headers to a library."""
