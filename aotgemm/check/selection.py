"""Which ops and shapes a GPU command runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from aotgemm.binding.library import Library, Op
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.patterns import Values
from aotgemm.errors import AotgemmError
from aotgemm.formats.manifest import matching
from aotgemm.ir.operand import Shape


@dataclass(frozen=True)
class Selection:
    folder: Path
    ops: tuple[str, ...] = ()
    m: tuple[int, ...] = ()
    nk: tuple[tuple[int, int], ...] = ()
    batch: int | None = None

    def arguments(self) -> list[str]:
        """As a command line has it."""
        options: list[tuple[object, ...]] = [("--op", name) for name in self.ops]
        options += [("-m", m) for m in self.m] + [("--nk", *nk) for nk in self.nk]
        options += [("--batch", self.batch)] if self.batch else []
        return [str(word) for option in options for word in option] + ["--", str(self.folder)]

    def load(self) -> list[Op]:
        built = Library(self.folder).ops
        wanted = [built[name] for name in matching(list(built), self.ops)]
        usable = [op for op in wanted if op.algos_for(gpu().arch)]
        if not usable:
            raise AotgemmError(f"no op was built for {gpu().name} (sm_{gpu().arch})")
        return usable

    def shapes(self, op: Op) -> list[Shape]:
        shapes = list(op.shapes)
        if self.m or self.nk:
            own = dict.fromkeys(shape[1:] for shape in shapes)
            weights = [(n, k, shapes[0].batch) for n, k in self.nk] or own
            rows = self.m or sorted({shape.m for shape in shapes})
            shapes = [Shape(m, *rest) for rest in weights for m in rows]
        if self.batch and op.program.batching != "none":
            shapes = [shape._replace(batch=self.batch) for shape in shapes]
        return list(dict.fromkeys(shapes))

    def cases(self, op: Op, values: Values = "normal") -> Iterator[Case]:
        """Packed, in each of the op's layouts. A's block scales are column-major, as is usual."""
        for layout, shape in product(op.layouts, self.shapes(op)):
            yield Case(op, shape, layout=layout, turned=["a_scale"], values=values)
