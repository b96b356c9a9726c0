"""Groups the headers of Triton's compile.py, or of `aotgemm compile`, into kernels and algos.

A kernel has algos, among which the caller chooses by id. An algo has variants, which differ in
their hints or their GPUs, and its C function calls the first variant that fits. All C names are
the ones that Triton's linker would give.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from aotgemm.errors import InputError
from aotgemm.formats.directives import Header
from aotgemm.formats.records import LauncherRecord
from aotgemm.formats.signature import as_name_part
from aotgemm.formats.tt_linker import CParameter, LinkerEntry
from aotgemm.ir.names import reserved


@dataclass(frozen=True)
class Variant:
    entry: LinkerEntry
    # Only a variant from `aotgemm compile` has this. Such a variant declines a GPU that it has no
    # cubin for, so the dispatcher can go on to the next one.
    launcher: LauncherRecord | None

    @property
    def dispatch_order(self) -> tuple[int, int]:
        """Sorts the variant with the most hints first, and then the one for the later GPU."""
        hint_count = sum(1 for hint in self.entry.hints if hint)
        latest_arch = max(self.launcher.archs, default=0) if self.launcher else 0
        return -hint_count, -latest_arch


@dataclass
class Algo:
    name: str
    variants: list[Variant] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)  # further C names for it


@dataclass
class Dispatcher:
    """One kernel, with its algos in the order of their ids."""

    name: str
    first_entry: LinkerEntry
    algos: dict[object, Algo] = field(default_factory=dict)

    @property
    def parameters(self) -> Sequence[CParameter]:
        return self.first_entry.parameters


def dispatchers(headers: Iterable[Header], prefix: str) -> list[Dispatcher]:
    kernels: dict[str, Dispatcher] = {}
    entries_by_symbol: dict[str, LinkerEntry] = {}
    for header in headers:
        for entry in header.entries:
            if entry.kernel not in kernels:
                kernels[entry.kernel] = Dispatcher(prefix + entry.kernel, entry)
            kernel = kernels[entry.kernel]
            _check_signature(entry, kernel.first_entry)

            earlier = entries_by_symbol.setdefault(entry.symbol, entry)
            if earlier is entry:
                algo = _find_or_add_algo(kernel, entry, header.launcher)
                algo.variants.append(Variant(entry, header.launcher))
            elif earlier.algo_info != entry.algo_info:
                raise InputError(
                    f"{entry.where}: {entry.symbol} is another algo's in {earlier.where}"
                )

    taken_names = _claim_c_names(kernels.values(), entries_by_symbol)
    for kernel in kernels.values():
        for algo in kernel.algos.values():
            algo.variants.sort(key=lambda variant: variant.dispatch_order)
            _add_aliases(kernel, algo, taken_names)
    return list(kernels.values())


def _check_signature(entry: LinkerEntry, first: LinkerEntry) -> None:
    if _c_types(entry) != _c_types(first):
        raise InputError(
            f"{entry.where}: {entry.kernel} has two signatures:\n"
            f"  {entry.where}: ({_signature(entry)})\n"
            f"  {first.where}: ({_signature(first)})"
        )


def _c_types(entry: LinkerEntry) -> list[str]:
    return [parameter.c_type for parameter in entry.parameters]


def _signature(entry: LinkerEntry) -> str:
    return ", ".join(f"{parameter.c_type} {parameter.name}" for parameter in entry.parameters)


def _find_or_add_algo(
    kernel: Dispatcher, entry: LinkerEntry, launcher: LauncherRecord | None
) -> Algo:
    # Triton's algo info leaves out the types that pointers point to. A header from `aotgemm
    # compile` has them, so two of its algos can have the same info, and need different names.
    details = (launcher.types, launcher.constants) if launcher else None
    key = (entry.algo_info, details)
    if key not in kernel.algos:
        name = f"{kernel.name}_{as_name_part(entry.algo_info)}"
        if any(algo.name == name for algo in kernel.algos.values()):
            name += f"_algo{len(kernel.algos)}"
        kernel.algos[key] = Algo(name)
    return kernel.algos[key]


def _claim_c_names(
    kernels: Iterable[Dispatcher], entries_by_symbol: dict[str, LinkerEntry]
) -> set[str]:
    """Refuses a C name that is reserved or would be defined twice, and returns all the names."""
    defined_at = {symbol: entry.where for symbol, entry in entries_by_symbol.items()}
    for kernel in kernels:
        where = kernel.first_entry.where
        for symbol in _c_names(kernel):
            if symbol in defined_at:
                raise InputError(
                    f"{where}: the C name {symbol} is already taken, by {defined_at[symbol]}"
                )
            if reason := reserved(symbol, ("C", "C++")):
                raise InputError(f"{where}: {reason}")
            defined_at[symbol] = where
    return set(defined_at)


def _c_names(kernel: Dispatcher) -> list[str]:
    """The functions that templates/dispatch.c.j2 defines for the kernel, apart from aliases."""
    names = []
    for name in (kernel.name, *(algo.name for algo in kernel.algos.values())):
        names += [name, f"load_{name}", f"unload_{name}"]
    return [*names, f"{kernel.name}_default", f"{kernel.name}_get_num_algos"]


def _add_aliases(kernel: Dispatcher, algo: Algo, taken_names: set[str]) -> None:
    """Also gives an algo from `aotgemm compile` the names that Triton's compile.py would.

    Triton counts each `:1` hint as a constant in an algo's name, and `aotgemm compile` does not.
    With the aliases, a program that was written for either name links.
    """
    for variant in algo.variants:
        if not variant.launcher:
            continue
        # The info looks like 64x128_warps4xstages3, and has nothing before "_" without constants.
        joined_constants, _, options = variant.entry.algo_info.rpartition("_")
        constants = [joined_constants] if joined_constants else []
        constants += ["1" for hint in variant.entry.hints if hint == 1]
        triton_algo_info = "x".join(constants) + "_" + options
        alias = f"{kernel.name}_{as_name_part(triton_algo_info)}"
        if alias not in taken_names:
            taken_names.add(alias)
            algo.aliases.append(alias)


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]{0,99})?", prefix):
        raise InputError(f"--prefix {prefix[:80]!r} cannot start a C name")
