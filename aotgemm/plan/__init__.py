"""From ops to the variants worth compiling."""
