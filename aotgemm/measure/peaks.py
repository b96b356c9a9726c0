"""Gives the peak rate of a GPU's tensor cores, from the data sheets' figures in ir/archs.py."""

from aotgemm.ir.archs import GPU_ARCHS

_OPERATIONS_IF_UNKNOWN = 4096


def tensor_operations_per_cycle(arch: int, card: str) -> float:
    """Returns what one SM can do in a cycle of the clock that the driver reports.

    `card` is the GPU's name.
    """
    facts = GPU_ARCHS.get(arch)
    operations = (
        facts.peak_operations * facts.quoted_clock_share if facts else _OPERATIONS_IF_UNKNOWN
    )
    # These cards have the same SMs as the others, but are quoted at half the rate with fp32 sums.
    has_half_rate = "GeForce" in card or card.endswith(" L40")
    return operations / 2 if has_half_rate else operations
