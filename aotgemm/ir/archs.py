"""Has the one table of facts about GPU architectures, and reads the names that people give them.

In the source, an architecture is a number: 90 stands for sm_90. The C runtime has a copy of some of
the table's columns, in templates/runtime/arch_table.c.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Arch:
    """An architecture, and the card that stands for it while a build is planned."""

    card_names: str  # the names of cards that a user may give in place of the architecture's
    shared_bytes: int  # the most shared memory that one CTA may ask for
    fp32_lanes: int = 128  # the fp32 multiply-adds of one SM in one cycle

    # The dense 16-bit operations with fp32 sums that one SM's tensor cores do in one cycle. A
    # multiply-add counts as two. It is a card's quoted rate, over its SMs and its boost clock. For
    # example, an A40 has 149.7 TFLOPS from 84 SMs at 1.74 GHz.
    peak_operations: int
    warp_mma_operations: int  # the same with mma.sync; only sm_90's figure was measured
    # The rows of the left operand of one wgmma or tcgen05 instruction, or 0 if it has neither.
    group_mma_rows: int = 0
    # The clock at which the peak is quoted, as a share of the clock that the driver reports.
    quoted_clock_share: float = 1

    has_fp8: bool = False
    has_tma: bool = False
    has_dependent_launch: bool = False  # a kernel may start before the previous one has ended
    has_tensor_memory: bool = False
    has_block_scaled_mma: bool = False
    # With fp32 sums, only the block-scaled instruction multiplies FP8 at the full rate.
    has_half_rate_fp8: bool = False
    runs_earlier_cubins: bool = False  # it runs the cubins of an earlier sm_8x

    # The rest describe the card that stands for the architecture.
    sms: int
    gigahertz: float  # under load
    l2_bytes: int
    dram_gb_per_s: int
    # The two counts of operations above are those of a professional card, and a GeForce card
    # reaches only half of them. The cost model does not tell the cards of one architecture apart.
    # So if this is set, it halves them for all cards of the architecture.
    is_geforce: bool = False


_MIB = 1 << 20

_SM_80 = Arch(  # the card is an A100
    card_names="a100 a800 a30",
    shared_bytes=166912,
    fp32_lanes=64,
    peak_operations=2048,
    warp_mma_operations=2048,
    sms=108,
    gigahertz=1.41,
    l2_bytes=40 * _MIB,
    dram_gb_per_s=2039,
)
_SM_86 = Arch(  # an A40
    card_names="a2 a10 a10g a16 a40 rtx3060 rtx3070 rtx3080 rtx3090",
    shared_bytes=101376,
    peak_operations=1024,
    warp_mma_operations=1024,
    runs_earlier_cubins=True,
    sms=84,
    gigahertz=1.74,
    l2_bytes=6 * _MIB,
    dram_gb_per_s=696,
)
_SM_89 = Arch(  # an L40S
    card_names="ada l4 l20 l40 l40s rtx4060 rtx4070 rtx4080 rtx4090",
    shared_bytes=101376,
    peak_operations=1024,
    warp_mma_operations=1024,
    has_fp8=True,
    runs_earlier_cubins=True,
    sms=142,
    gigahertz=2.52,
    l2_bytes=96 * _MIB,
    dram_gb_per_s=864,
)
_SM_90 = Arch(  # an H100
    card_names="hopper h20 h100 h200 h800 gh200",
    shared_bytes=232448,
    peak_operations=4096,
    warp_mma_operations=2600,
    group_mma_rows=64,
    quoted_clock_share=1830 / 1980,
    has_fp8=True,
    has_tma=True,
    has_dependent_launch=True,
    sms=132,
    gigahertz=1.75,
    l2_bytes=50 * _MIB,
    dram_gb_per_s=3352,
)
_SM_100 = Arch(  # a B200
    card_names="b100 b200 gb200",
    shared_bytes=232448,
    peak_operations=8192,
    warp_mma_operations=2048,
    group_mma_rows=128,
    has_fp8=True,
    has_tma=True,
    has_dependent_launch=True,
    has_tensor_memory=True,
    has_block_scaled_mma=True,
    sms=148,
    gigahertz=1.85,
    l2_bytes=126 * _MIB,
    dram_gb_per_s=7700,
)
_SM_103 = replace(_SM_100, card_names="b300 gb300")  # a B300
_SM_120 = Arch(  # an RTX 5090
    card_names="rtx5060 rtx5070 rtx5080 rtx5090",
    shared_bytes=101376,
    peak_operations=1024,
    warp_mma_operations=1024,
    has_fp8=True,
    has_tma=True,
    has_dependent_launch=True,
    has_block_scaled_mma=True,
    has_half_rate_fp8=True,
    sms=170,
    gigahertz=2.41,
    l2_bytes=96 * _MIB,
    dram_gb_per_s=1792,
    is_geforce=True,
)
_SM_121 = Arch(  # a GB10
    card_names="gb10",
    shared_bytes=101376,
    # It is quoted only as 1,000 sparse TFLOPS in FP4, which stands for 125 dense ones in 16 bits.
    peak_operations=1024,
    warp_mma_operations=1024,
    has_fp8=True,
    has_tma=True,
    has_dependent_launch=True,
    has_block_scaled_mma=True,
    has_half_rate_fp8=True,
    sms=48,
    gigahertz=2.4,
    l2_bytes=24 * _MIB,
    dram_gb_per_s=273,
)

# The architectures of real GPUs.
GPU_ARCHS = {
    80: _SM_80,
    86: _SM_86,
    89: _SM_89,
    90: _SM_90,
    100: _SM_100,
    103: _SM_103,
    120: _SM_120,
    121: _SM_121,
}

PTX = 0  # stands for PTX that was compiled for sm_80, which the driver compiles for any later GPU
_PTX_ARCH = 80

# Everything that a variant can be built for.
ARCHS = GPU_ARCHS | {PTX: GPU_ARCHS[_PTX_ARCH]}

NAMES = tuple(f"sm_{arch}" for arch in GPU_ARCHS)
# The name of each card's architecture, by the card's name.
CARDS = {
    card: f"sm_{arch}" for arch, facts in GPU_ARCHS.items() for card in facts.card_names.split()
}

_NUMBERED_NAME = re.compile(
    r"(?:sm|compute|cuda:)?[_-]?(?P<major>\d{1,2})\.?(?P<minor>\d)a?(?::32)?"
)


def arch_name(arch: int) -> str:
    return f"compute_{_PTX_ARCH}" if arch == PTX else f"sm_{arch}"


def parse_arch(name: str) -> int:
    """This is the inverse of `arch_name`."""
    return {arch_name(arch): arch for arch in ARCHS}[name]


def spell_arch(text: str) -> str:
    """Turns `90`, `9.0`, `sm_90a`, `cuda:90:32`, `H100` and the like into `sm_90`.

    Raises ValueError for anything else. The message suggests no similar name, because that would
    be the name of another GPU.
    """
    if match := _NUMBERED_NAME.fullmatch(text.lower()):
        name = f"sm_{match['major']}{match['minor']}"
    else:
        name = CARDS.get(text.lower().replace(" ", ""), "")
    if name not in NAMES:
        raise ValueError(f"unknown architecture {text[:80]!r}; choose from: {', '.join(NAMES)}")
    return name


def best_arch(built: Collection[int], device: int) -> int | None:
    """Returns which of the built architectures a device runs, or None if it runs none of them.

    The first choice is the device's own, the second an earlier one whose cubins it can run, and the
    last is PTX. templates/runtime/arch.c makes the same choice.
    """
    if device in built:
        return device
    if device in GPU_ARCHS and GPU_ARCHS[device].runs_earlier_cubins:
        earlier = [arch for arch in built if arch != PTX and arch < device]
        if earlier:
            return max(earlier)
    return PTX if PTX in built and device >= _PTX_ARCH else None


def compiled_for(arch: int) -> int:
    """Returns the architecture to name to the compiler."""
    return _PTX_ARCH if arch == PTX else arch


def smallest_runner(arch: int) -> int:
    """Of the GPUs that run the code for `arch`, returns one with the least shared memory."""
    return 86 if compiled_for(arch) == 80 else arch


def has_fp8(arch: int) -> bool:
    return ARCHS[arch].has_fp8


def has_tma(arch: int) -> bool:
    return ARCHS[arch].has_tma


def has_dependent_launch(arch: int) -> bool:
    return ARCHS[arch].has_dependent_launch


def has_group_mma(arch: int) -> bool:
    """Whether several warps can multiply together, with wgmma or tcgen05."""
    return ARCHS[arch].group_mma_rows > 0


def has_tensor_memory(arch: int) -> bool:
    return ARCHS[arch].has_tensor_memory
