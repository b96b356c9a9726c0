"""Writes a commented spec, either for the projections of models or for a log of cuBLAS calls."""

from collections.abc import Sequence
from pathlib import Path

from aotgemm.errors import InputError, warn
from aotgemm.formats.call_log import is_log, read_log
from aotgemm.init import from_log, one_model, several_models
from aotgemm.init.needs import find_needs
from aotgemm.init.sharding import Sharding
from aotgemm.init.source.locate import read_checkpoint
from aotgemm.ir.archs import arch_name
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.names import check_name, unusable_for_library, what_name_hides
from aotgemm.link.render import render
from aotgemm.spec.document import MAX_BYTES

DEFAULT_ARCHS = (80, 90)
_NAME_FOR_MIXED_TYPES = "models"


def initial_spec(
    model: str | Sequence[str],
    tp: int,
    archs: Sequence[int],
    name: str | None,
    expert_sets: int = 1,
    fuse: bool = False,
    dtype: Dtype | None = None,
    quantize_activations: bool = False,
) -> str:
    """Returns the text of a spec. The arguments are those of `aotgemm init`, and `expert_sets` is
    its --ep. `model` is one model, or several."""
    sources = [model] if isinstance(model, str) else list(dict.fromkeys(model))
    archs = archs or DEFAULT_ARCHS
    arch_names = [arch_name(arch) for arch in archs]
    if log := next((source for source in sources if is_log(Path(source))), None):
        if len(sources) > 1:
            raise InputError(f"{log} is a log of calls, so it has to be the only MODEL")
        if tp > 1 or expert_sets > 1 or fuse or dtype or quantize_activations:
            raise InputError(f"{log} is a log of calls, so only --arch and --name apply to it")
        values = from_log.spec_values(read_log(Path(log)))
        library = _checked_library_name(name or "aotblas")
        return render("from_log.yaml.j2", name=library, archs=arch_names, **values)

    sharding = Sharding(tp=tp, ep=expert_sets)
    models = {
        source: find_needs(
            read_checkpoint(source), sharding, fuse, dtype, quantize_activations, archs
        )
        for source in sources
    }
    first = models[sources[0]]
    have_one_type = all(needs.model_type == first.model_type for needs in models.values())
    default_name = first.model_type if have_one_type else _NAME_FOR_MIXED_TYPES
    library = _checked_library_name(name or default_name)
    if len(models) == 1:
        outline = one_model.outline(first, library)
    else:
        outline = several_models.outline(models, library)

    formats = (format for needs in models.values() for format in needs.formats)
    text = render(
        "from_model.yaml.j2",
        name=library,
        archs=arch_names,
        has_microscaled_dtypes=any(format.microscaled_a for format in formats),
        sharding=sharding,
        outline=outline,
    )
    if len(models) > 1 and len(text.encode()) > MAX_BYTES:
        raise InputError(
            f"one spec for these {len(models)} models would pass the limit of {MAX_BYTES} bytes; "
            "give fewer models, or use specs/any.yaml, which serves them without listing them"
        )
    return text


def _checked_library_name(name: str) -> str:
    try:
        if reason := unusable_for_library(check_name(name)):
            raise ValueError(reason)
    except ValueError as error:
        raise InputError(f"--name: {error}") from None
    if reason := what_name_hides(name):
        warn(f"{reason}; --name gives it another")
    return name
