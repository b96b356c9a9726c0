"""Measures the quantizers' memory traffic, as a share of the memory's peak rate.

    aotgemm build specs/fp8.yaml && python benchmarks/quantize.py build/fp8

Each input is at least five times the size of L2.
"""

import sys
from pathlib import Path

from recording import record

from aotgemm.binding.library import Library
from aotgemm.check.gpu import Graph, gpu
from aotgemm.check.helpers.quantize import QuantizerCase
from aotgemm.measure.timing import race

# These have M and K.
SHAPES = ((196608, 768), (98304, 1408), (65536, 2304), (32768, 4096), (32768, 5120), (16384, 14336))
LAUNCHES = 8


def graph_of(case: QuantizerCase) -> Graph:
    return gpu().capture(lambda: [case.launch() for _ in range(LAUNCHES)])


def main(folder: Path) -> None:
    print(f"{gpu().name}, peak {gpu().dram_bytes_per_s / 1e9:.0f} GB/s")
    for quantizer in Library(folder).helpers.values():
        for m, k in SHAPES:
            row_major = QuantizerCase(quantizer, m, k, column_major_scales=False)
            column_major = QuantizerCase(quantizer, m, k, column_major_scales=True)
            cases = (row_major, column_major)
            if any(case.check() for case in cases):
                sys.exit(f"{row_major} is wrong")
            times = race({case: graph_of(case) for case in cases}, rounds=15, launches=LAUNCHES)
            traffic = row_major.x.span + row_major.a.span + row_major.a_scale.span
            shares = {case: traffic / times[case] * 1e6 / gpu().dram_bytes_per_s for case in cases}
            for case in cases:
                labels = {"quantizer": quantizer.name, "column_major": case is column_major}
                record(**labels, m=m, k=k, dram_share=shares[case])
            print(
                f"{row_major}: {shares[row_major]:.1%}; "
                f"with column-major scales {shares[column_major]:.1%}"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
