"""GPU architectures, each with the card that stands for it while a build is planned."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Arch:
    shared_bytes: int  # the most that one block may ask for
    sms: int
    l2_bytes: int
    dram_gb_per_s: int


PTX = 0  # stands for sm_80 PTX, which the driver compiles for any later GPU

# Code for sm_80 also runs on GPUs whose blocks get no more than this.
SMALLEST_SHARED_BYTES = 101376

ARCHS = {
    80: Arch(166912, sms=108, l2_bytes=40 << 20, dram_gb_per_s=2039),  # A100
    86: Arch(SMALLEST_SHARED_BYTES, sms=84, l2_bytes=6 << 20, dram_gb_per_s=696),  # A40
    89: Arch(SMALLEST_SHARED_BYTES, sms=142, l2_bytes=96 << 20, dram_gb_per_s=864),  # L40S
    90: Arch(232448, sms=132, l2_bytes=50 << 20, dram_gb_per_s=3352),  # H100
    100: Arch(232448, sms=148, l2_bytes=126 << 20, dram_gb_per_s=7700),  # B200
    103: Arch(232448, sms=148, l2_bytes=126 << 20, dram_gb_per_s=7700),  # B300
    120: Arch(SMALLEST_SHARED_BYTES, sms=170, l2_bytes=96 << 20, dram_gb_per_s=1792),  # RTX 5090
    121: Arch(SMALLEST_SHARED_BYTES, sms=48, l2_bytes=24 << 20, dram_gb_per_s=273),  # GB10
}
NAMES = tuple(f"sm_{arch}" for arch in ARCHS)
ARCHS[PTX] = ARCHS[80]


def arch_name(arch: int) -> str:
    return "compute_80" if arch == PTX else f"sm_{arch}"


def spell_arch(text: str) -> str:
    """From `90`, `9.0`, `sm_90a`, `cuda:90:32` and the like to `sm_90`."""
    match = re.fullmatch(r"(?:sm|compute|cuda:)?[_-]?(\d{1,2})\.?(\d)a?(?::32)?", text.lower())
    return f"sm_{match[1]}{match[2]}" if match else text


def parse_arch(name: str) -> int:
    return {arch_name(arch): arch for arch in ARCHS}[name]


def compiled_for(arch: int) -> int:
    return 80 if arch == PTX else arch


def has_fp8(arch: int) -> bool:
    return arch >= 89


def has_tensor_memory(arch: int) -> bool:
    return arch in (100, 103)
