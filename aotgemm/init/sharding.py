"""Works out one GPU's share of each matrix, under tensor parallelism and expert parallelism."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from aotgemm.init.model.projection import Matrix, Projection, Span
from aotgemm.init.source.config import Config

_SUGGESTED_VALUES = range(1, 129)  # an error names those of them that work for --tp or --ep


class ShardingError(Exception):
    """A matrix cannot be divided among the GPUs in this way."""


class LocalShape(NamedTuple):
    """The sizes of a projection on one GPU."""

    n: int
    k: int
    experts: int


@dataclass(frozen=True)
class Sharding:
    """The values of --tp and --ep.

    `tp` GPUs share each matrix. The experts are divided into `ep` sets, and `tp / ep` GPUs share
    the matrices of each set. With at least as many sets as `tp`, each GPU has whole experts.
    """

    tp: int = 1
    ep: int = 1

    @property
    def gpu_count(self) -> int:
        return max(self.tp, self.ep)

    def gpus_sharing(self, matrix: Matrix) -> int:
        return max(self.tp // self.ep, 1) if matrix.experts else self.tp

    def needs_all_reduce(self, matrix: Matrix) -> bool:
        """Whether K is divided, so that the GPUs' results have to be added up."""
        return self.gpus_sharing(matrix) > 1 and bool(matrix.columns.split_unit)

    def local_shape(self, projection: Projection) -> LocalShape:
        if projection.experts % self.ep:
            raise ShardingError(f"--ep {self.ep} does not divide its {projection.experts} experts")
        first = projection.matrices[0]
        # The N of a gated op is that of its gate alone.
        concatenated = (first,) if projection.gated else projection.matrices
        return LocalShape(
            n=sum(
                self._local_size(span, matrix, "rows")
                for matrix in concatenated
                for span in matrix.rows
            ),
            k=self._local_size(first.columns, first, "columns"),
            experts=projection.experts // self.ep,
        )

    def local_count(self, span: Span, gpus: int) -> int:
        """One GPU's number of a span's units, if `gpus` share the span's matrix."""
        if not span.split_unit:
            return span.count
        # With more GPUs than KV heads, each GPU has a copy of one head, as in vLLM.
        is_copied = span.if_uneven == "copied" and gpus % span.count == 0
        if span.count % gpus and not is_copied and span.if_uneven != "padded":
            raise ShardingError(
                f"--tp {self.tp} does not divide its {span.count} {span.split_unit}"
            )
        return -(-span.count // gpus)  # rounded up

    def _local_size(self, span: Span, matrix: Matrix, axis: Literal["rows", "columns"]) -> int:
        size = self.local_count(span, self.gpus_sharing(matrix)) * span.width
        block = matrix.format.block
        block_size = block.rows if axis == "rows" else block.columns
        if size % block_size and size != span.size:
            raise ShardingError(
                f"--tp {self.tp} leaves a GPU {size} {axis} of {matrix.label}, "
                f"which cuts the {block_size} that share a scale"
            )
        return size


def check_missing_need_no_split(
    sharding: Sharding, missing: Sequence[Projection], config: Config
) -> None:
    """Refuses --tp if it would have to split one of `missing`. These are the projections that the
    checkpoint may have in a form that init does not know."""
    for projection in missing:
        matrix = projection.matrices[0]
        is_splittable = any(span.split_unit for span in (*matrix.rows, matrix.columns))
        if sharding.gpus_sharing(matrix) > 1 and is_splittable:
            raise config.error(
                f"--tp {sharding.tp} cannot split {matrix.module_names[0]}, as the checkpoint has "
                "no matrix of that name and shape that init can read"
            )


def check_sharding(sharding: Sharding, projections: Sequence[Projection], config: Config) -> None:
    """Refuses a --tp or an --ep that does not fit the model, and names the values that do."""
    has_experts = any(projection.experts for projection in projections)
    if sharding.ep > 1 and not has_experts:
        raise config.error(f"--ep {sharding.ep} splits experts, and this model has none")
    problem = _problem(sharding, projections)
    if not problem:
        return

    def values_that_work(option: Literal["tp", "ep"]) -> str:
        return ", ".join(
            str(value)
            for value in _SUGGESTED_VALUES
            if not _problem(replace(sharding, **{option: value}), projections)
        )

    clauses = [problem]
    if tp_values := values_that_work("tp"):
        clauses.append(f"--tp can be {tp_values}")
    if has_experts and (ep_values := values_that_work("ep")):
        clauses.append(f"with --tp {sharding.tp}, --ep can be {ep_values}")
    raise config.error("; ".join(clauses))


def _problem(sharding: Sharding, projections: Sequence[Projection]) -> str | None:
    """Says why this sharding does not fit the projections, or returns None if it does."""
    if sharding.tp % sharding.ep and sharding.ep % sharding.tp:
        return f"one of --tp {sharding.tp} and --ep {sharding.ep} has to divide the other"
    try:
        for projection in projections:
            sharding.local_shape(projection)
    except ShardingError as error:
        return str(error)
    return None
