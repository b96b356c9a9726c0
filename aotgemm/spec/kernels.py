"""Resolves a spec's `kernels`, without running their files."""

from itertools import product
from math import prod

from aotgemm.formats.signature import Constants, parse_constant, spelled, split_signature
from aotgemm.spec.document import Document, Place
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
                _algos(document, ("kernels", index, "constants"), entry),
                archs,
                document.where(("kernels", index)),
            )
        )
    return tuple(kernels)


def _algos(document: Document, place: Place, entry: KernelEntry) -> dict[str, Constants]:
    choices = [
        dict.fromkeys(
            _as_meant(document, (*place, name), index, text) for index, text in enumerate(texts)
        )
        for name, texts in entry.constants.items()
    ]
    algos: dict[str, Constants] = {}
    for texts in product(*choices):
        constants = tuple(zip(entry.constants, texts, strict=True))
        parts = [spelled(f"{name}{parse_constant(text)}") for name, text in constants]
        name = "_".join(["triton", *parts])[:120] + f"_s{entry.stages}_w{entry.warps}"
        algos[f"{name}_algo{len(algos)}" if name in algos else name] = constants
    return algos


def _as_meant(document: Document, place: Place, index: int, text: str) -> str:
    """In YAML's quotes, `no`, `off` and the like are words."""
    quoted = document.is_quoted((*place, index))
    return f"'{text}'" if quoted and text.lower() in ("yes", "no", "on", "off") else text
