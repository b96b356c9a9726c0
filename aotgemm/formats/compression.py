"""Names the ways in which a library can store its kernels."""

from typing import Literal

Compression = Literal["none", "default", "smallest"]
