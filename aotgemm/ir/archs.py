"""GPU architectures, each with the card that stands for it while a build is planned."""

import re
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Arch:
    shared_bytes: int  # the most that one CTA may ask for
    sms: int
    l2_bytes: int
    dram_gb_per_s: int


PTX = 0  # stands for sm_80 PTX, which the driver compiles for any later GPU

ARCHS = {
    80: Arch(166912, sms=108, l2_bytes=40 << 20, dram_gb_per_s=2039),  # A100
    86: Arch(101376, sms=84, l2_bytes=6 << 20, dram_gb_per_s=696),  # A40
    89: Arch(101376, sms=142, l2_bytes=96 << 20, dram_gb_per_s=864),  # L40S
    90: Arch(232448, sms=132, l2_bytes=50 << 20, dram_gb_per_s=3352),  # H100
    100: Arch(232448, sms=148, l2_bytes=126 << 20, dram_gb_per_s=7700),  # B200
    103: Arch(232448, sms=148, l2_bytes=126 << 20, dram_gb_per_s=7700),  # B300
    120: Arch(101376, sms=170, l2_bytes=96 << 20, dram_gb_per_s=1792),  # RTX 5090
    121: Arch(101376, sms=48, l2_bytes=24 << 20, dram_gb_per_s=273),  # GB10
}
NAMES = tuple(f"sm_{arch}" for arch in ARCHS)
ARCHS[PTX] = ARCHS[80]


def arch_name(arch: int) -> str:
    return "compute_80" if arch == PTX else f"sm_{arch}"


# Cards and generations, by the names that people give them.
_CARDS = {
    80: "a100 a800 a30",
    86: "a2 a10 a10g a16 a40 rtx3060 rtx3070 rtx3080 rtx3090",
    89: "ada l4 l20 l40 l40s rtx4060 rtx4070 rtx4080 rtx4090",
    90: "hopper h20 h100 h200 h800 gh200",
    100: "b100 b200 gb200",
    103: "b300 gb300",
    120: "rtx5060 rtx5070 rtx5080 rtx5090",
    121: "gb10",
}
CARDS = {card: f"sm_{arch}" for arch, cards in _CARDS.items() for card in cards.split()}

# Only these run the cubins of an earlier sm_8x. Tegra's sm_87 has no binary compatibility.
_RUN_EARLIER_CUBINS = (86, 89)


def spell_arch(text: str) -> str:
    """From `90`, `9.0`, `sm_90a`, `cuda:90:32`, `H100` and the like to `sm_90`.

    Raises ValueError. It suggests no close name, as that would be another GPU's.
    """
    match = re.fullmatch(r"(?:sm|compute|cuda:)?[_-]?(\d{1,2})\.?(\d)a?(?::32)?", text.lower())
    name = f"sm_{match[1]}{match[2]}" if match else CARDS.get(text.lower().replace(" ", ""))
    if name is None or name not in NAMES:
        raise ValueError(f"unknown architecture {text[:80]!r}; choose from: {', '.join(NAMES)}")
    return name


def best_arch(built: Collection[int], device: int) -> int | None:
    """As runtime/arch.c chooses: the device's own cubins, an earlier sibling's, or the PTX."""
    earlier = range(80, device) if device in _RUN_EARLIER_CUBINS else ()
    cubins = {device, *earlier} & set(built)
    return max(cubins, default=PTX if PTX in built and device >= 80 else None)


def parse_arch(name: str) -> int:
    return {arch_name(arch): arch for arch in ARCHS}[name]


def compiled_for(arch: int) -> int:
    return 80 if arch == PTX else arch


def smallest_runner(arch: int) -> int:
    """Of the GPUs that run this code, one with the least shared memory."""
    return 86 if compiled_for(arch) == 80 else arch


def has_fp8(arch: int) -> bool:
    return arch >= 89


def has_tensor_memory(arch: int) -> bool:
    return arch in (100, 103)


def has_tma(arch: int) -> bool:
    return arch >= 90
