"""GPU architectures, each with the card that stands for it while a build is planned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Arch:
    shared_bytes: int  # the most that one block may ask for
    sms: int
    l2_bytes: int
    dram_gb_per_s: int


ARCHS = {
    80: Arch(shared_bytes=166912, sms=108, l2_bytes=40 << 20, dram_gb_per_s=2039),  # A100
    90: Arch(shared_bytes=232448, sms=132, l2_bytes=50 << 20, dram_gb_per_s=3352),  # H100
}

# sm_80 cubins also run on sm_86 and sm_89, whose blocks get no more than this.
SMALLEST_SHARED_BYTES = 101376
