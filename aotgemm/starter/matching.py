"""Gives each of a family's matrices its format: from the tensors, or else from the settings."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from aotgemm.errors import warn
from aotgemm.ir.dtypes import ALIASES, FLOATS, Dtype
from aotgemm.starter.model.families import Family
from aotgemm.starter.model.projection import Matrix, Projection, Span
from aotgemm.starter.source.checkpoint import Checkpoint
from aotgemm.starter.source.config import Config
from aotgemm.starter.weights.declared import Scheme
from aotgemm.starter.weights.formats import plain
from aotgemm.starter.weights.stored import Stored

_INSIDE = ("model.language_model.", "language_model.model.", "language_model.")


def activations_type(config: Config, stored: dict[str, Stored]) -> Dtype | None:
    """That of most of the plain weights; in a quantized model, the config's."""
    weights = Counter[Dtype]()
    for each in stored.values():
        weights[each.format.w] += each.rows * each.columns * (each.experts or 1)
    floats = [dtype for dtype, _ in weights.most_common() if dtype in FLOATS]
    if floats and weights.most_common(1)[0][0] in FLOATS:
        return floats[0]
    if name := config.word("torch_dtype", config.word("dtype", "")).removeprefix("torch."):
        for dtype in (dtype for dtype in FLOATS if dtype == ALIASES.get(name, name)):
            return dtype
        raise config.error(f"init lacks the dtype {name[:40]!r}; it has float16, bfloat16, float32")
    return next((dtype for dtype in floats if dtype != "fp32"), None)


def _full_names(matrix: Matrix, model: Checkpoint, family: Family) -> list[str]:
    starts = (*_INSIDE * model.multimodal, f"{family.root}.", "model.", "")
    return [start + name for start in dict.fromkeys(starts) for name in matrix.names]


def by_settings(
    projections: Sequence[Projection], model: Checkpoint, family: Family, scheme: Scheme, own: Dtype
) -> Iterator[Projection]:
    def typed(matrix: Matrix, expert: int) -> Matrix:
        names = _full_names(matrix, model, family)
        if matrix.experts:
            names += [name.replace("experts.", f"experts.{expert}.") for name in names]
        quantized = scheme.format_of(names, matrix.kind)
        # Quantizers write experts as [N, K], whatever the model does.
        transposed = matrix.transposed and not (quantized and (quantized.pack or matrix.experts))
        return replace(matrix, format=quantized or plain(own), transposed=transposed)

    for each in projections:
        parts = tuple(typed(matrix, 0) for matrix in each.parts)
        for expert in (number for number in scheme.experts_named if 0 < number < parts[0].experts):
            if parts != tuple(typed(matrix, expert) for matrix in each.parts):
                message = f"expert {expert} of {parts[0].names[0]} has another type than expert 0"
                raise model.quantization.error(f"{message}, and a grouped op takes one")
        yield replace(each, parts=parts)


def by_tensors(
    projections: Sequence[Projection], model: Checkpoint, family: Family, stored: dict[str, Stored]
) -> tuple[list[Projection], dict[str, Stored]]:
    """The projections that the checkpoint has, and the matrices that none of them uses."""
    found, left, differing = [], dict(stored), []
    tables = [name for name, each in stored.items() if each.embedding]
    for each in projections:
        matches = []
        for matrix in each.parts:
            names = [name for name in _full_names(matrix, model, family) if name in stored]
            differing += [name for name in names[:1] if not _as_stored(matrix, name, stored[name])]
            names += tables if matrix.kind == "head" else []
            matches += [(n, own) for n in names if (own := _as_stored(matrix, n, stored[n]))][:1]
        if len(matches) == len(each.parts):
            found.append(replace(each, parts=tuple(matrix for _, matrix in matches)))
            for name, _ in matches:
                left.pop(name, None)
    if differing:
        warn(f"{model.config.source}: it does not give {differing[0]}'s shape, so that op is plain")
    has_head = any(each.name == "head" for each in found)
    return found, {name: each for name, each in left.items() if not (each.embedding and has_head)}


def _as_stored(matrix: Matrix, name: str, stored: Stored) -> Matrix | None:
    n, k = matrix.size
    n *= 2 if name.endswith("gate_up_proj") else 1
    shape = stored.rows, stored.columns
    if shape not in ((n, k), (k, n)) or stored.experts != matrix.experts:
        return None
    transposed = shape != (n, k)
    if n == k:
        transposed = matrix.transposed and stored.format.w in FLOATS
    bias = bool(stored.bias) or (matrix.bias and matrix.kind == "head")
    return replace(matrix, format=stored.format, transposed=transposed, bias=bias)


def split_by_format(projection: Projection) -> Iterator[Projection]:
    """Matrices are joined only where they are stored alike, and in whole blocks of scales."""
    parts = projection.parts
    runs = [tuple(run) for _, run in groupby(parts, lambda part: (part.format, part.transposed))]
    if not projection.gated and any(part.size[0] % part.format.block[0] for part in parts[:-1]):
        runs = [(part,) for part in parts]
    if len(runs) == 1:
        yield projection
        return
    for run in runs:
        labels = [part.label for part in run]
        own = replace(projection, name="".join(labels), parts=run, gated=False, feeds=False)
        remark = f"{' and '.join(labels)}, which cannot be joined with the rest"
        if labels == ["v"] and own.head_steps:
            own = replace(own, head_steps=own.head_steps[-1:])
            remark += "; a fused op takes it for k"
        yield replace(own, remark=remark, steps=())


def plain_projections(stored: dict[str, Stored], hidden: int) -> Iterator[Projection]:
    """For matrices of which only the tensors are known."""
    heads = {(each.rows, each.columns) for each in stored.values() if not each.embedding}
    # A bias has N values, so it shows which way round a matrix lies, unless that is square.
    clear = [each for each in stored.values() if each.bias and each.rows != each.columns]
    all_transposed = bool(clear) and all(each.bias == each.columns for each in clear)
    for name, each in stored.items():
        if each.embedding and (each.rows, each.columns) in heads:
            continue
        for transposed in _orders(name, each, hidden, all_transposed):
            n, k = (each.columns, each.rows) if transposed else (each.rows, each.columns)
            label = ("experts" if each.experts else "linear") + "_bias" * bool(each.bias)
            module = re.sub(r"\.\d+\b", ".*", name) + " (as a tied head)" * each.embedding
            matrix = Matrix(label, (module,), (Span(n),), Span(k), bool(each.bias))
            matrix = replace(
                matrix, experts=each.experts, transposed=transposed, format=each.format
            )
            yield Projection(label, "", (matrix,))


def _orders(name: str, stored: Stored, hidden: int, all_transposed: bool) -> list[bool]:
    """Whether it is [K, N]. Where nothing tells, a stack of experts gets both."""
    if stored.format.pack or stored.embedding:
        return [False]
    if stored.bias:
        return [all_transposed if stored.rows == stored.columns else stored.bias != stored.rows]
    if not stored.experts or "_exps" in name or not stored.stacked:
        return [False]
    if (stored.rows == hidden) != (stored.columns == hidden):
        return [(stored.rows == hidden) != bool(re.search("down|w2|output", name))]
    return [False, True]
