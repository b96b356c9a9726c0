"""A built library, called through cffi from its own header and manifest."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cffi import FFI

from aotgemm.epilogue.program import Node, Operand, Program
from aotgemm.errors import AotgemmError, InputError

MANIFEST_FORMAT = 1
AUTO, NOT_SUPPORTED = -1, 2
STATIC_WEIGHTS, BATCH_INVARIANT = 1, 2

Shape = tuple[int, int, int]


def declarations(header: Path) -> str:
    text = header.read_text().partition("/* aotgemm: begin declarations */")[2]
    return text.partition("/* aotgemm: end declarations */")[0]


class Library:
    def __init__(self, folder: Path) -> None:
        path = folder / "manifest.json"
        try:
            manifest = json.loads(path.read_bytes())
            version, self.name = manifest["format"], manifest["name"]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder} is not a build: it has no readable manifest.json") from None
        if version != MANIFEST_FORMAT:
            raise InputError(f"{path}: format {version} needs a newer aotgemm")
        self.ffi = FFI()
        self.ffi.cdef(declarations(folder / "include" / f"{self.name}.h"))
        self.c = self.ffi.dlopen(str((folder / "lib" / f"lib{self.name}.so").resolve()))
        self.ops = {entry["name"]: Op(self, entry) for entry in manifest["ops"]}

    def last_error(self) -> str:
        return str(self.ffi.string(getattr(self.c, f"{self.name}_last_error")()).decode())

    def require(self, status: int) -> None:
        if status:
            raise AotgemmError(self.last_error())


@dataclass(frozen=True)
class Algo:
    id: int
    name: str
    promising: dict[int, list[int]]  # for each arch that it was built for, indexes into Op.shapes


class Op:
    def __init__(self, library: Library, entry: dict[str, Any]) -> None:
        self.library, self.name = library, str(entry["name"])
        self.run = getattr(library.c, self.name)
        self.default = getattr(library.c, f"{self.name}_default")
        self.query = getattr(library.c, f"{self.name}_query")
        self.shapes: list[Shape] = [(m, n, k) for m, n, k in entry["shapes"]]
        keys = Operand.__dataclass_fields__
        self.program = Program(
            tuple(Operand(**{k: o[k] for k in keys}) for o in entry["problem"] + entry["params"]),
            tuple(Node(**node | {"inputs": tuple(node["inputs"])}) for node in entry["nodes"]),
        )
        self.algos = [
            Algo(a["id"], a["name"], {int(v["arch"][3:]): v["promising"] for v in a["variants"]})
            for a in entry["algos"]
        ]

    def arch_for(self, device_arch: int) -> int | None:
        """As the runtime chooses: the device's own, or before sm_90 the closest older sibling."""
        built = {arch for algo in self.algos for arch in algo.promising}
        older = {a for a in built if a < min(90, device_arch) and a // 10 == device_arch // 10}
        return device_arch if device_arch in built else max(older, default=None)

    def algos_for(self, device_arch: int) -> list[Algo]:
        arch = self.arch_for(device_arch)
        return [algo for algo in self.algos if arch in algo.promising]
