"""Resolves a spec's `kernels`, the user's Triton kernels, without running their files."""

from itertools import product
from math import prod

from aotgemm.formats.signature import Constants, as_name_part, parse_constant, split_signature
from aotgemm.spec.document import Document, KeyPath
from aotgemm.spec.model import UserKernel
from aotgemm.spec.schema import KernelEntry, SpecFile

MAX_ALGOS = 1000  # for one kernel


def user_kernels(
    document: Document, file: SpecFile, archs: tuple[int, ...]
) -> tuple[UserKernel, ...]:
    return tuple(
        _user_kernel(document, ("kernels", index), entry, file.name, archs)
        for index, entry in enumerate(file.kernels)
    )


def _user_kernel(
    document: Document, key_path: KeyPath, entry: KernelEntry, library: str, archs: tuple[int, ...]
) -> UserKernel:
    constants_path = (*key_path, "constants")
    if prod(len(values) for values in entry.constants.values()) > MAX_ALGOS:
        message = f"a kernel can have at most {MAX_ALGOS} combinations of constants"
        raise document.error(constants_path, message)
    return UserKernel(
        name=f"{library}_{entry.name}",
        file=document.file_named((*key_path, "file"), entry.file, "file").resolve(),
        function=entry.function or entry.name,
        signature=split_signature(entry.signature),
        grid=entry.grid,
        warps=entry.warps,
        stages=entry.stages,
        algos=_algos(document, constants_path, entry),
        archs=archs,
        where=document.where(key_path),
    )


def _algos(document: Document, constants_path: KeyPath, entry: KernelEntry) -> dict[str, Constants]:
    """Each combination of the constants' values is one algo. Returns them by the algo's name."""
    values_by_constant = [
        _distinct_values(document, (*constants_path, name), values)
        for name, values in entry.constants.items()
    ]
    algos: dict[str, Constants] = {}
    for combination in product(*values_by_constant):
        constants = tuple(zip(entry.constants, combination, strict=True))
        words = [as_name_part(f"{name}{parse_constant(text)}") for name, text in constants]
        algo_name = "_".join(["triton", *words])[:120] + f"_s{entry.stages}_w{entry.warps}"
        if algo_name in algos:
            algo_name += f"_algo{len(algos)}"
        algos[algo_name] = constants
    return algos


def _distinct_values(document: Document, key_path: KeyPath, values: list[str]) -> list[str]:
    """Returns one constant's values without repeats, as text for `parse_constant`.

    That function reads a bare `no` or `off` as a boolean. If the spec has such a word in quotes,
    the user means a string, so the quotes that YAML removed are put back.
    """
    texts = []
    for index, text in enumerate(values):
        looks_boolean = text.lower() in ("yes", "no", "on", "off")
        if looks_boolean and document.is_quoted((*key_path, index)):
            text = f"'{text}'"
        texts.append(text)
    return list(dict.fromkeys(texts))
