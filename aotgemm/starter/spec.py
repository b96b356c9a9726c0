"""Writes a model's projections as a commented spec."""

from collections.abc import Sequence
from typing import NamedTuple

from aotgemm.errors import InputError
from aotgemm.ir.archs import arch_name
from aotgemm.ir.names import check_name, unusable_for_library
from aotgemm.link.render import render
from aotgemm.starter.config import read_config
from aotgemm.starter.families import Projection, projections, text_model
from aotgemm.starter.types import plain_dtype, quantized_dtype

DEFAULT_ARCHS = (80, 90)


class _Settings(NamedTuple):
    """What the ops of one group have in common."""

    dtype: str
    layout: str
    batching: str


def starter_spec(model: str, parts: int, archs: Sequence[int], name: str | None) -> str:
    config = text_model(read_config(model))
    name = name or str(config.get("model_type"))
    try:
        if reason := unusable_for_library(check_name(name)):
            raise ValueError(reason)
    except ValueError as error:
        raise InputError(f"--name: {error}") from None
    plain, quantized = plain_dtype(config), quantized_dtype(config)
    groups: dict[_Settings, list[Projection]] = {}
    for each in projections(config, parts):
        dtype = quantized if quantized and each.quantized else plain
        settings = _Settings(dtype, each.layout, "grouped" if each.experts else "none")
        groups.setdefault(settings, []).append(each)
    return render(
        "starter.yaml.j2",
        name=name,
        family=config.get("model_type"),
        parts=parts,
        archs=[arch_name(arch) for arch in archs or DEFAULT_ARCHS],
        groups=list(groups.items()),
    )
