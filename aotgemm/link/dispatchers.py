"""Groups Triton's own kind of header into kernels and algos, with Triton's names for them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from aotgemm.errors import InputError
from aotgemm.formats.directives import Header
from aotgemm.formats.records import LauncherRecord
from aotgemm.formats.signature import spelled
from aotgemm.formats.tt_linker import CParameter, Entry
from aotgemm.ir.names import reserved


@dataclass(frozen=True)
class Variant:
    entry: Entry
    launcher: LauncherRecord | None  # one of ours declines a GPU that it has no cubin for

    @property
    def rank(self) -> tuple[int, int]:
        """The most specialised comes first, and then the one for the later GPU."""
        return -sum(map(bool, self.entry.hints)), -max(
            self.launcher.archs if self.launcher else (), default=0
        )


@dataclass
class Algo:
    name: str
    variants: list[Variant] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)


@dataclass
class Dispatcher:
    name: str
    first: Entry
    algos: dict[object, Algo] = field(default_factory=dict)

    @property
    def parameters(self) -> Sequence[CParameter]:
        return self.first.parameters


def dispatchers(headers: Iterable[Header], prefix: str) -> list[Dispatcher]:
    kernels: dict[str, Dispatcher] = {}
    seen: dict[str, Entry] = {}
    for header in headers:
        for entry in header.entries:
            kernel = kernels.setdefault(entry.kernel, Dispatcher(prefix + entry.kernel, entry))
            _check_signature(entry, kernel.first)
            earlier = seen.setdefault(entry.symbol, entry)
            if earlier is entry:
                _algo(kernel, entry, header.launcher).variants.append(
                    Variant(entry, header.launcher)
                )
            elif earlier.algo_info != entry.algo_info:
                raise InputError(
                    f"{entry.where}: {entry.symbol} is another algo's in {earlier.where}"
                )
    for algo in (algo for kernel in kernels.values() for algo in kernel.algos.values()):
        algo.variants.sort(key=lambda variant: variant.rank)
    taken = _check_names(kernels.values(), seen)
    for kernel in kernels.values():
        _add_aliases(kernel, taken)
    return list(kernels.values())


def _check_signature(entry: Entry, first: Entry) -> None:
    if [each.c_type for each in entry.parameters] != [each.c_type for each in first.parameters]:
        own, other = (", ".join(map(" ".join, each.parameters)) for each in (entry, first))
        raise InputError(
            f"{entry.where}: {entry.kernel} has two signatures:\n"
            f"  {entry.where}: ({own})\n  {first.where}: ({other})"
        )


def _algo(kernel: Dispatcher, entry: Entry, launcher: LauncherRecord | None) -> Algo:
    """Triton's algo info leaves out the types that pointers point to. Our headers have them."""
    key = (entry.algo_info, (launcher.types, launcher.constants) if launcher else None)
    if key not in kernel.algos:
        name = f"{kernel.name}_{spelled(entry.algo_info)}"
        if any(algo.name == name for algo in kernel.algos.values()):
            name += f"_algo{len(kernel.algos)}"
        kernel.algos[key] = Algo(name)
    return kernel.algos[key]


def _check_names(kernels: Iterable[Dispatcher], variants: dict[str, Entry]) -> set[str]:
    """Returns them all."""
    owners = {symbol: entry.where for symbol, entry in variants.items()}
    for kernel in kernels:
        loadable = [kernel.name, *(algo.name for algo in kernel.algos.values())]
        symbols = [f"{start}{name}" for name in loadable for start in ("", "load_", "unload_")]
        for symbol in (*symbols, f"{kernel.name}_default", f"{kernel.name}_get_num_algos"):
            reason = reserved(symbol, ("C", "C++"))
            if symbol in owners:
                reason = f"the C name {symbol} is already taken, by {owners[symbol]}"
            if reason:
                raise InputError(f"{kernel.first.where}: {reason}")
            owners[symbol] = kernel.first.where
    return set(owners)


def _add_aliases(kernel: Dispatcher, taken: set[str]) -> None:
    """Triton's compile.py counts each `:1` hint as a constant in its algo's name, and ours does
    not. A program written for either name links."""
    for algo in kernel.algos.values():
        for entry in (variant.entry for variant in algo.variants if variant.launcher):
            constants, _, options = entry.algo_info.rpartition("_")
            parts = [constants] if constants else []
            parts += ["1" for hint in entry.hints if hint == 1]
            alias = f"{kernel.name}_{spelled('x'.join(parts) + '_' + options)}"
            if alias not in taken:
                taken.add(alias)
                algo.aliases.append(alias)


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]{0,99})?", prefix):
        raise InputError(f"--prefix {prefix[:80]!r} cannot start a C name")
