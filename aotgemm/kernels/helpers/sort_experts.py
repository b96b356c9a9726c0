"""The helper that sorts the expert ids which a runtime chose itself, for a grouped op.

It writes the same offsets and indexes as `route`, with the same kernel body. K is top_k.
"""

from collections.abc import Iterator
from typing import NamedTuple

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Launch, Needs
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Operand
from aotgemm.kernels.helpers.route import ALL_ROWS, FEW_CHOICES, MANY_CHOICES, sort_choices
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import launch_of
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.helper_calls import all_args, call_of

# With the usual top_k of 8, one warp sorts this many tokens' choices in one step. A larger top_k
# only takes more steps.
_FEW_TOKENS = FEW_CHOICES // 8


class Sort(NamedTuple):
    """One of the two launches that can sort a helper's choices."""

    choices_at_once: int
    max_m: int  # the most tokens that it suits, or 0 for any number
    job_and_launch: tuple[Job, Launch]


def define() -> Helper:
    # A list has m * k entries. See formats/run_time_extents.py.
    operands = (
        Operand("ids", "activation", "int32"),
        Operand("first_expert", "integer", "int64"),
        Operand("offsets", "offsets", "int32", output=True),
        Operand("a_index", "list", "int32", output=True, optional=True),
        Operand("d_index", "list", "int32", output=True, optional=True),
        Operand("places", "list", "int32", output=True, optional=True),
    )
    parameters = ("m", "k", "batch", *(operand.name for operand in operands))
    return Helper("sort_experts", operands, parameters, runs_when_empty=True)


def sorts(helper: Helper, module: str, arch: int) -> Iterator[Sort]:
    """Yields the launch for few tokens, and then that for many, of a module's kernel `sort`."""
    args = all_args(helper, "m", "k", "batch")
    for choices_at_once, max_m in ((FEW_CHOICES, _FEW_TOKENS), (MANY_CHOICES, 0)):
        job = Job("triton", module, "sort", arch, args, details=(helper, choices_at_once))
        yield Sort(choices_at_once, max_m, (job, launch_of(job, Grid(m=ALL_ROWS, n=0))))


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    return {
        f"triton_{option.choices_at_once}": Recipe(
            launches=(option.job_and_launch,), regions=(), needs=Needs(max_m=option.max_m)
        )
        for option in sorts(helper, __name__, arch)
    }


def kernel_call(job: Job) -> KernelCall:
    _, choices_at_once = job.details
    return call_of(sort, job, warps=choices_at_once // FEW_CHOICES, AT_ONCE=choices_at_once)


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _groups_of(operands, choice, choice_count, top_k):
    """Returns each choice's expert, counted from this GPU's first. It is -1 for an earlier expert,
    and past the last choice."""
    ids = operands.ids
    token = choice // top_k
    rank = choice - token * top_k
    pointers = ids.pointer + token.to(tl.int64) * ids.row_stride
    experts = tl.load(pointers + rank.to(tl.int64) * ids.col_stride, choice < choice_count, -1)
    first_expert = operands.first_expert.value.to(tl.int32)
    return tl.where(experts >= first_expert, experts - first_expert, -1)


@triton.jit
def sort(operands, m, k, batch, FACTS: tl.constexpr, AT_ONCE: tl.constexpr, PDL: tl.constexpr):
    sort_choices(
        operands, m, batch, k, has_row_weights=False, GROUPS_OF=_groups_of, AT_ONCE=AT_ONCE, PDL=PDL
    )
