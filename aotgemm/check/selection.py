"""A selection is the ops and shapes that `verify`, `tune`, `bench` or `report` is asked to run."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from aotgemm.binding.library import Library, Op
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.patterns import Values
from aotgemm.errors import AotgemmError
from aotgemm.formats.manifest import matching_names
from aotgemm.ir.operand import Shape


@dataclass(frozen=True)
class Selection:
    """The fields are the commands' options. An empty one leaves the choice to the spec."""

    folder: Path
    ops: tuple[str, ...] = ()
    m: tuple[int, ...] = ()
    nk: tuple[tuple[int, int], ...] = ()
    batch: int | None = None

    def arguments(self) -> list[str]:
        """Returns the command-line arguments that make this selection."""
        words = []
        for name in self.ops:
            words += ["--op", name]
        for m in self.m:
            words += ["-m", str(m)]
        for n, k in self.nk:
            words += ["--nk", str(n), str(k)]
        if self.batch:
            words += ["--batch", str(self.batch)]
        return [*words, "--", str(self.folder)]

    def load(self) -> list[Op]:
        """Opens the library, and returns the selected ops that can run on this GPU."""
        built = Library(self.folder).ops
        wanted = [built[name] for name in matching_names(list(built), self.ops)]
        usable = [op for op in wanted if op.algos_for(gpu().arch)]
        if not usable:
            raise AotgemmError(f"no op was built for {gpu().name} (sm_{gpu().arch})")
        return usable

    def shapes(self, op: Op) -> list[Shape]:
        """Returns the op's shapes from the spec, with the selected sizes in place of theirs."""
        shapes = list(op.shapes)
        if self.m or self.nk:
            if self.nk:
                weight_sizes = [(n, k, shapes[0].batch) for n, k in self.nk]
            else:
                weight_sizes = [(shape.n, shape.k, shape.batch) for shape in shapes]
            all_m = self.m or sorted({shape.m for shape in shapes})
            shapes = [Shape(m, n, k, batch) for n, k, batch in weight_sizes for m in all_m]
        if self.batch and op.program.batching != "none":
            shapes = [shape._replace(batch=self.batch) for shape in shapes]
        return list(dict.fromkeys(shapes))

    def cases(self, op: Op, values: Values = "normal") -> Iterator[Case]:
        """Yields a case for each shape in each of the op's layouts, with no padding.

        A's block scales are column-major, as is usual.
        """
        for layout, shape in product(op.layouts, self.shapes(op)):
            yield Case(op, shape, layout=layout, column_major=["a_scale"], values=values)
