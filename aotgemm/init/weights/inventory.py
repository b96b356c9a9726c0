"""Sorts a checkpoint's tensors into the matrices that a GEMM can use, and the rest."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from aotgemm.errors import InputError
from aotgemm.init.source.checkpoint import Checkpoint, Tensor
from aotgemm.init.weights.formats import FormatError, LackingTypeError
from aotgemm.init.weights.gguf_types import shared_formats
from aotgemm.init.weights.left_out import Reason
from aotgemm.init.weights.scheme import MatrixKind, Scheme
from aotgemm.init.weights.stored_matrix import (
    FLOAT_TYPES,
    Module,
    StoredMatrix,
    has_e8m0_scales,
    matrix_roles,
    read_e8m0_matrix,
    read_matrix,
)

# A stack of experts is a parameter with no module of its own, such as `experts.down_proj`. The
# names of its other tensors continue with "_" and the role, as in `experts.down_proj_bias`.
_BARE_PARAMETER = re.compile(
    r"(?P<module>.*?(?:proj|\bw\d))"
    r"(?:_(?P<role>weight|bias|blocks|scales|(?:weight_|input_)?scale(?:_inv|_2)?))?"
)
# PyTorch's recurrent layers put the role first, as in `weight_ih_l0`.
_RECURRENT = re.compile(
    r"(?P<path>.*\.)?(?P<role>weight|bias)_(?P<matrix>(?:ih|hh|hr)(?:_l\d+)?(?:_reverse)?)"
)
_NUMBERED_EXPERT = re.compile(r"(?P<before>.*experts)\.\d+(?P<after>\..*)")

# These three are matched against the last component of a module's name.
_TOKEN_TABLE = re.compile(
    r"embed(_tokens\w*|_in|dings?)?|(word|tok|token)_emb(d|ed|eddings?)?|wte|shared"
)
_OTHER_TABLE = re.compile(r"wpe|(.*_)?(pos|positions?|positional|types?|segment|bias)(_.*)?")
_SAYS_LINEAR = re.compile(r"(^|_)(linear|proj)(_|$)")  # as in a conformer's `linear_pos`

# The roles of the tensors that can hold a module's weights.
_CODES_ROLES = ("weight", "qweight", "weight_packed", "blocks", "B")
# The tensors with these roles lie in a matrix's module, but belong to the cache or to the routing.
_UNRELATED_ROLE = re.compile(r"[qkv]_(scale|zero_point)|kv_scale|e_score_correction_bias")


@dataclass
class Inventory:
    """A matrix's name is that of its module, with any expert's index left out."""

    matrices: dict[str, StoredMatrix] = field(default_factory=dict)
    tensors_of: dict[str, list[str]] = field(default_factory=dict)  # by the matrix's name
    # By a tensor's name: the reason to give if the tensor ends up in no op.
    reasons: dict[str, Reason] = field(default_factory=dict)
    # By the name of a module whose type aotgemm lacks: a clause that says which type that is.
    lacking_types: dict[str, str] = field(default_factory=dict)


def take_inventory(
    checkpoint: Checkpoint, scheme: Scheme, bare_matrices: Collection[str] = ()
) -> Inventory:
    """`bare_matrices` are tensors that are known to be matrices, though their names do not say."""
    modules = _group_by_module(name for name in checkpoint.tensors if name not in bare_matrices)
    modules |= {name: {"weight": name} for name in bare_matrices}
    has_head = any(_is_head(name) for name in modules)
    inventory = Inventory()
    experts_seen = Counter[str]()
    for name, tensor_names in modules.items():
        module = {role: checkpoint.tensors[tensor] for role, tensor in tensor_names.items()}
        try:
            found = _why_no_matrix(name, module) or _read(
                name, module, checkpoint, scheme, has_head
            )
        except LackingTypeError as error:
            inventory.lacking_types[name] = str(error)
            found = Reason.FORMAT
        if isinstance(found, Reason):
            for role, tensor in module.items():
                if len(tensor.shape) >= 2:
                    inventory.reasons[tensor_names[role]] = found
            continue

        # Experts that each have a module are gathered into one matrix, so they have to agree.
        expert = _NUMBERED_EXPERT.fullmatch(name)
        matrix_name = expert["before"] + expert["after"] if expert else name
        if earlier := inventory.matrices.get(matrix_name):
            both_numbered = expert and experts_seen[matrix_name]
            if not both_numbered or replace(earlier, experts=0) != found:
                raise _unlike_other_experts(name, checkpoint)
        if expert:
            experts_seen[matrix_name] += 1
            found = replace(found, experts=experts_seen[matrix_name])
        inventory.matrices[matrix_name] = found
        _record_tensors(inventory, matrix_name, module, tensor_names)

    _check_lacking_types(inventory, checkpoint)
    if any(_is_head(name) for name in inventory.lacking_types):
        _drop_tables(inventory)
    _share_dtypes(inventory, has_head)
    return inventory


def _is_head(name: str) -> bool:
    return name.endswith(("lm_head", "output")) and name.count(".") < 2


def _unlike_other_experts(name: str, checkpoint: Checkpoint) -> InputError:
    return checkpoint.config.error(f"{name[:120]!r} is not stored like the other experts")


def _check_lacking_types(inventory: Inventory, checkpoint: Checkpoint) -> None:
    """Refuses the checkpoints in which it makes no sense to leave out the types that aotgemm lacks.

    A grouped op cannot leave out some of its experts. And if a safetensors checkpoint has nothing
    else but tables, it is wholly in a foreign format, and is refused as its quant_method would be.
    """
    has_only_tables = all(matrix.is_embedding for matrix in inventory.matrices.values())
    for name, problem in inventory.lacking_types.items():
        if not inventory.matrices or (has_only_tables and not checkpoint.gguf):
            raise checkpoint.config.error(f"{name[:120]!r}: {problem}")
        expert = _NUMBERED_EXPERT.fullmatch(name)
        if expert and expert["before"] + expert["after"] in inventory.matrices:
            raise _unlike_other_experts(name, checkpoint)


def _drop_tables(inventory: Inventory) -> None:
    """This is for a model whose head is left out. Its table of tokens has the head's shape, and
    would be mistaken for a tied head."""
    inventory.matrices = {
        name: matrix for name, matrix in inventory.matrices.items() if not matrix.is_embedding
    }


def _share_dtypes(inventory: Inventory, has_head: bool) -> None:
    """Gives one format to the GGUF types that need the same dtype. A table of tokens counts only
    if it may be the head."""
    formats_of_gemms = {
        matrix.format
        for matrix in inventory.matrices.values()
        if not (matrix.is_embedding and has_head)
    }
    shared = shared_formats(formats_of_gemms)
    for name, matrix in inventory.matrices.items():
        if matrix.format in shared:
            inventory.matrices[name] = replace(matrix, format=shared[matrix.format])


def _record_tensors(
    inventory: Inventory, matrix_name: str, module: Module, tensor_names: dict[str, str]
) -> None:
    """Notes which of a module's tensors belong to its matrix, and why the others do not."""
    tensors_of_matrix = inventory.tensors_of.setdefault(matrix_name, [])
    roles = matrix_roles(module)
    for role, tensor_name in tensor_names.items():
        if role in roles:
            tensors_of_matrix.append(tensor_name)
            if inventory.matrices[matrix_name].is_embedding:
                # This reason is not used if the table turns out to be the head too.
                inventory.reasons[tensor_name] = Reason.TABLE
        elif not _UNRELATED_ROLE.fullmatch(role):
            inventory.reasons[tensor_name] = Reason.BESIDE_A_MATRIX


def _group_by_module(tensors: Iterable[str]) -> dict[str, dict[str, str]]:
    """Returns, for each module, its tensors' names by their role, such as weight or scales."""
    modules: dict[str, dict[str, str]] = {}
    for name in tensors:
        module, role = _module_and_role(name)
        modules.setdefault(module, {})[role] = name
    return modules


def module_of(tensor_name: str) -> str:
    module, _role = _module_and_role(tensor_name)
    return module


def _module_and_role(tensor_name: str) -> tuple[str, str]:
    if match := _BARE_PARAMETER.fullmatch(tensor_name):
        return match["module"], match["role"] or "weight"
    if match := _RECURRENT.fullmatch(tensor_name):
        return (match["path"] or "") + match["matrix"], match["role"]
    module, _, role = tensor_name.rpartition(".")
    return module, role


def _codes(module: Module) -> Tensor | None:
    return next((module[role] for role in _CODES_ROLES if role in module), None)


def _last_component(name: str) -> str:
    return name.rpartition(".")[2]


def _why_no_matrix(name: str, module: Module) -> Reason | None:
    """Returns None if the module's name and shapes are those of a matrix."""
    codes = _codes(module)
    if not codes or len(codes.shape) < 2:
        if any(_looks_quantized(role, tensor) for role, tensor in module.items()):
            return Reason.FORMAT
        return Reason.UNKNOWN
    if 0 in codes.shape:
        return Reason.EMPTY
    last_component = _last_component(name)
    if _OTHER_TABLE.fullmatch(last_component) and not _SAYS_LINEAR.search(last_component):
        return Reason.TABLE if len(codes.shape) == 2 else Reason.CONVOLUTION

    most_axes = 2
    may_be_a_stack = re.search("expert|exps|moe", name) and not _NUMBERED_EXPERT.fullmatch(name)
    if may_be_a_stack:
        # MXFP4's `blocks` has a further axis, for the bytes of a block.
        most_axes = 4 if "blocks" in module else 3
    return Reason.CONVOLUTION if len(codes.shape) > most_axes else None


def _looks_quantized(role: str, tensor: Tensor) -> bool:
    """Whether a tensor looks like quantized weights. I64 and BOOL tensors, and those named `bias`,
    are taken for positions or attention masks."""
    is_code_type = tensor.type not in (*FLOAT_TYPES, "F64", "I64", "BOOL")
    return is_code_type and len(tensor.shape) >= 2 and role != "bias"


def _read(
    name: str, module: Module, checkpoint: Checkpoint, scheme: Scheme, has_head: bool
) -> StoredMatrix | Reason:
    is_embedding = bool(_TOKEN_TABLE.fullmatch(_last_component(name)))
    codes = _codes(module)
    declared = None
    if codes and codes.type not in FLOAT_TYPES:
        kind: MatrixKind = "expert" if "expert" in name else "linear"
        declared = scheme.format_of([name], kind) or scheme.default
    try:
        if scheme.reads_e8m0_scales and has_e8m0_scales(module):
            matrix = read_e8m0_matrix(module, declared)
        else:
            matrix = read_matrix(module, declared, checkpoint.gguf)
        return replace(matrix, is_embedding=is_embedding)
    except (FormatError, IndexError, ZeroDivisionError) as error:
        if is_embedding and has_head:  # no GEMM uses the table, so its format does not matter
            return Reason.TABLE
        if isinstance(error, LackingTypeError):
            raise
        reason = error if isinstance(error, FormatError) else "its tensors' shapes do not agree"
        raise checkpoint.config.error(f"{name[:120]!r}: {reason}") from None
