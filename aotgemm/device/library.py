"""A built library, called through cffi from its own header and manifest."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cffi import FFI

from aotgemm.archs import PTX, parse_arch
from aotgemm.epilogue.program import Layout, Node, Operand, Product, Program, Shape
from aotgemm.errors import AotgemmError
from aotgemm.manifest import read_manifest

AUTO, NOT_SUPPORTED = -1, 2
STATIC_WEIGHTS, BATCH_INVARIANT = 1, 2


def flags(static_weights: bool, batch_invariant: bool) -> int:
    return STATIC_WEIGHTS * bool(static_weights) | BATCH_INVARIANT * bool(batch_invariant)


def declarations(header: Path) -> str:
    text = header.read_text().partition("/* aotgemm: begin declarations */")[2]
    return text.partition("/* aotgemm: end declarations */")[0]


class Library:
    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder)
        self.name = str(manifest["name"])
        self.ffi = FFI()
        self.ffi.cdef(declarations(folder / "include" / f"{self.name}.h"))
        self.c = self.ffi.dlopen(str((folder / "lib" / f"lib{self.name}.so").resolve()))
        self.ops = {entry["name"]: Op(self, entry) for entry in manifest["ops"]}
        self.quantizers = {each["name"]: Quantizer(self, each) for each in manifest["quantizers"]}
        self.kernels = {each["name"]: each["parameters"] for each in manifest["kernels"]}

    def quantizers_for(self, device_arch: int) -> list["Quantizer"]:
        return [q for q in self.quantizers.values() if _best_arch(q.archs, device_arch) is not None]

    def last_error(self) -> str:
        return str(self.ffi.string(getattr(self.c, f"{self.name}_last_error")()).decode())

    def require(self, status: int) -> None:
        if status:
            raise AotgemmError(self.last_error())


def _best_arch(built: Collection[int], device: int) -> int | None:
    """As the runtime chooses: the device's own, before sm_90 the closest older sibling, or PTX."""
    siblings = {
        a for a in built if a == device or (a < min(90, device) and a // 10 == device // 10)
    }
    return max(siblings, default=PTX if PTX in built and device >= 80 else None)


def _operands(entries: list[dict[str, Any]]) -> tuple[Operand, ...]:
    keys = Operand.__dataclass_fields__
    return tuple(Operand(**{key: entry[key] for key in keys}) for entry in entries)


@dataclass(frozen=True)
class Algo:
    id: int
    name: str
    promising: dict[tuple[int, Layout], list[int]]  # for each variant, indexes into Op.shapes


class Op:
    def __init__(self, library: Library, entry: dict[str, Any]) -> None:
        self.library, self.name = library, str(entry["name"])
        self.run = getattr(library.c, self.name)
        self.default = getattr(library.c, f"{self.name}_default")
        self.query = getattr(library.c, f"{self.name}_query")
        self.shapes = [Shape(*shape) for shape in entry["shapes"]]
        self.layouts: list[Layout] = entry["layouts"]
        self.program = Program(
            _operands(entry["problem"] + entry["params"]),
            tuple(Node(**node | {"inputs": tuple(node["inputs"])}) for node in entry["nodes"]),
            Product(**entry["product"]),
            entry["batching"],
        )
        self.algos = [
            Algo(
                algo["id"],
                algo["name"],
                {(parse_arch(v["arch"]), v["layout"]): v["promising"] for v in algo["variants"]},
            )
            for algo in entry["algos"]
        ]

    def in_layout(self, layout: Layout) -> Program:
        return replace(self.program, layout=layout)

    def arch_for(self, device_arch: int) -> int | None:
        return _best_arch({arch for a in self.algos for arch, _ in a.promising}, device_arch)

    def algos_for(self, device_arch: int) -> list[Algo]:
        best = self.arch_for(device_arch)
        return [algo for algo in self.algos if any(arch == best for arch, _ in algo.promising)]


class Quantizer:
    def __init__(self, library: Library, entry: dict[str, Any]) -> None:
        self.library, self.name = library, str(entry["name"])
        self.run = getattr(library.c, self.name)
        self.operands = _operands(entry["operands"])
        self.archs = {
            parse_arch(variant["arch"]) for algo in entry["algos"] for variant in algo["variants"]
        }
