"""Chooses the type of a model's activations."""

from collections import Counter

from aotgemm.errors import warn
from aotgemm.init.source.config import Config
from aotgemm.init.weights.stored_matrix import StoredMatrix
from aotgemm.ir.dtypes import ALIASES, FLOATS, Dtype

# The models whose activations leave the range of fp16, by model_type or by GGUF's architecture.
_NEED_BF16 = (
    "gemma2",
    "gemma3",
    "gemma3_text",
    "gemma3n",
    "gemma3n_text",
    "gemma-embedding",
    "glm4",
    "plamo2",
)

# Q5_K, Q6_K and Q8_0 count as one type. Release 2 counted them so, and a file has to get the same
# activations in every release, or the buffers of a program's calls would have the wrong type.
_COUNTED_AS: dict[Dtype, Dtype] = {"int5": "int8", "int6": "int8"}


def activations_type(
    config: Config, stored: dict[str, StoredMatrix], gguf: bool, requested: Dtype | None
) -> tuple[Dtype, str]:
    """Returns the type, and a comment for the spec if one is due. `requested` is from --dtype."""
    given = requested or _type_in_the_files(config, stored)
    needs_bf16 = config.string("model_type", config.string("name", "")) in _NEED_BF16
    # A GGUF file's F16 is only the type of its weights.
    if needs_bf16 and not requested and (given is None or (given == "fp16" and gguf)):
        return "bf16", "This model overflows fp16, so this takes bf16; --dtype gives another."
    if needs_bf16 and given == "fp16":
        problem = "this model's activations can overflow fp16; --dtype bf16 avoids that"
        warn(f"{config.source}: {problem}")
        return given, f"{problem.capitalize()}."
    if given is None:
        return "fp16", "The model names no dtype, so this takes fp16; --dtype gives another."
    return given, ""


def _type_in_the_files(config: Config, stored: dict[str, StoredMatrix]) -> Dtype | None:
    """The type of most of the weights. If most are quantized, it is the type in the config."""
    weight_counts = Counter[Dtype]()
    for matrix in stored.values():
        counted_as = _COUNTED_AS.get(matrix.format.w, matrix.format.w)
        weight_counts[counted_as] += matrix.rows * matrix.columns * (matrix.experts or 1)
    types_by_use = [dtype for dtype, _ in weight_counts.most_common()]
    if types_by_use and types_by_use[0] in FLOATS:
        return types_by_use[0]
    if name := config.string("torch_dtype", config.string("dtype", "")).removeprefix("torch."):
        for dtype in FLOATS:
            if dtype == ALIASES.get(name, name):
                return dtype
        raise config.error(f"init lacks the dtype {name[:40]!r}; it has float16, bfloat16, float32")
    return next((dtype for dtype in types_by_use if dtype in ("fp16", "bf16")), None)
