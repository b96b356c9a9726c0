"""Which ops and shapes a GPU command runs."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from aotgemm.device.cuda import gpu
from aotgemm.device.library import Library, Op, Shape
from aotgemm.errors import AotgemmError, InputError, unknown


@dataclass(frozen=True)
class Selection:
    folder: Path
    ops: tuple[str, ...] = ()
    m: tuple[int, ...] = ()
    nk: tuple[tuple[int, int], ...] = ()

    def load(self) -> list[Op]:
        built = Library(self.folder).ops
        for pattern in self.ops:
            if not any(fnmatchcase(name, pattern) for name in built):
                raise InputError(unknown("op", pattern, built))
        wanted = [
            op for op in built.values() if any(fnmatchcase(op.name, p) for p in self.ops or "*")
        ]
        usable = [op for op in wanted if op.algos_for(gpu().arch)]
        if not usable:
            raise AotgemmError(f"no op was built for {gpu().name} (sm_{gpu().arch})")
        return usable

    def shapes(self, op: Op) -> list[Shape]:
        if not self.m and not self.nk:
            return op.shapes
        weights = self.nk or dict.fromkeys((n, k) for _, n, k in op.shapes)
        rows = self.m or sorted({m for m, _, _ in op.shapes})
        return [(m, n, k) for n, k in weights for m in rows]
