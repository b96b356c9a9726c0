"""Resolves a spec's `kernels`, without running their files."""

from itertools import product
from math import prod

from aotgemm.custom.signature import Constant, parse_constant, spelled, split_signature
from aotgemm.spec.document import Document
from aotgemm.spec.model import CustomKernel
from aotgemm.spec.schema import KernelEntry, SpecFile

MAX_ALGOS = 1000  # for one kernel


def custom_kernels(
    document: Document, file: SpecFile, archs: tuple[int, ...]
) -> tuple[CustomKernel, ...]:
    kernels = []
    for index, entry in enumerate(file.kernels):
        if prod(map(len, entry.constants.values())) > MAX_ALGOS:
            message = f"a kernel can have at most {MAX_ALGOS} combinations of constants"
            raise document.error(("kernels", index, "constants"), message)
        kernels.append(
            CustomKernel(
                f"{file.name}_{entry.name}",
                document.file_named(("kernels", index, "file"), entry.file, "file").resolve(),
                entry.function or entry.name,
                split_signature(entry.signature),
                entry.grid,
                entry.warps,
                entry.stages,
                _algos(entry),
                archs,
                document.where(("kernels", index)),
            )
        )
    return tuple(kernels)


def _algos(entry: KernelEntry) -> dict[str, tuple[tuple[str, Constant], ...]]:
    algos: dict[str, tuple[tuple[str, Constant], ...]] = {}
    for texts in product(*map(dict.fromkeys, entry.constants.values())):
        constants = tuple(zip(entry.constants, map(parse_constant, texts), strict=True))
        parts = [spelled(f"{name}{value}") for name, value in constants]
        name = "_".join(["triton", *parts])[:120] + f"_s{entry.stages}_w{entry.warps}"
        algos[f"{name}_algo{len(algos)}" if name in algos else name] = constants
    return algos
