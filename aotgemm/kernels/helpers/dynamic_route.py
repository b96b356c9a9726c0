"""The helper that does what `route` does, with the router's settings as arguments of each call.

K is the number of experts, so that the runtime can pick the smallest kernel that holds them all.
route.py explains the words *choice* and *set*. templates/runtime/helper_checks.c checks the
settings before a launch.
"""

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Axis, Operand
from aotgemm.kernels.helpers.route import (
    FEW_CHOICES,
    UNAVAILABLE,
    groups_of,
    renormalized,
    sort_choices,
)
from aotgemm.kernels.helpers.sort_experts import sorts
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import launch_of
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.dependent_launch import follow_predecessor
from aotgemm.kernels.triton_support.helper_calls import all_args, call_of
from aotgemm.kernels.triton_support.operands import present
from aotgemm.kernels.triton_support.reductions import order_of

_EXPERT_LIMITS = (128, 256, 512, 1024)  # there is a kernel `choose` for each
_MAX_TOP_K = tl.constexpr(32)
_MAX_SETS = tl.constexpr(64)

# The sets are scored in tiles of this many sets by this many experts. DeepSeek's fill one tile.
_TILE_SETS = tl.constexpr(8)
_TILE_EXPERTS = tl.constexpr(32)


def define(dtype: Dtype) -> Helper:
    # An output list has m * top_k entries. See formats/run_time_extents.py.
    operands = (
        Operand("logits", "activation", dtype),
        Operand("bias", "list", "fp32", optional=True, own_axes=(Axis(), Axis("k"))),
        Operand("scale", "scalar", "fp32"),
        Operand("top_k", "integer", "int64"),
        Operand("sigmoid", "integer", "int64"),
        Operand("renormalize", "integer", "int64"),
        Operand("n_group", "integer", "int64"),
        Operand("topk_group", "integer", "int64"),
        Operand("first_expert", "integer", "int64"),
        Operand("experts", "list", "int32", output=True),
        Operand("weights", "list", "fp32", output=True),
        Operand("offsets", "offsets", "int32", output=True),
        Operand("a_index", "list", "int32", output=True, optional=True),
        Operand("d_index", "list", "int32", output=True, optional=True),
        Operand("places", "list", "int32", output=True, optional=True),
        Operand("row_weights", "list", "fp32", output=True, optional=True),
    )
    parameters = ("m", "k", "batch", *(operand.name for operand in operands))
    return Helper("dynamic_route", operands, parameters, runs_when_empty=True)


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    args = all_args(helper, "m", "k")
    by_name = {}
    for expert_limit in _EXPERT_LIMITS:
        job = Job("triton", __name__, "choose", arch, args, details=(helper, expert_limit))
        choose_launch = launch_of(job, Grid(m=1, n=0, over_batch=False))
        for option in sorts(helper, __name__, arch):
            by_name[f"triton_{expert_limit}x{option.choices_at_once}"] = Recipe(
                launches=((job, choose_launch), option.job_and_launch),
                regions=(),
                needs=Needs(max_k=expert_limit, max_m=option.max_m),
            )
    return by_name


def kernel_call(job: Job) -> KernelCall:
    if job.kernel == "choose":
        _, expert_limit = job.details
        call = call_of(choose, job, warps=1, EXPERT_LIMIT=expert_limit)
        call.most_registers = 255  # left to itself, ptxas spills to fit more CTAs on an SM
        return call
    _, choices_at_once = job.details
    return call_of(sort, job, warps=choices_at_once // FEW_CHOICES, AT_ONCE=choices_at_once)


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _read_logits(operands, token, expert, exists):
    logits = operands.logits
    pointers = logits.pointer + token * logits.row_stride + expert.to(tl.int64) * logits.col_stride
    return tl.load(pointers, exists, float("-inf")).to(tl.float32)


@triton.jit
def _read_bias(operands, expert, exists):
    return tl.load(operands.bias.pointer + expert, exists & present(operands.bias), 0.0)


@triton.jit
def _scores(operands, logits, softmax_terms):
    """A sigmoid is 1 / (1 + exp(-x)), and a softmax is exp(x - largest) / total. So one exponential
    and one division serve for both."""
    largest, total = softmax_terms
    is_sigmoid = operands.sigmoid.value != 0
    power = tl.exp(tl.where(is_sigmoid, -logits, logits - largest))
    return tl.where(is_sigmoid, 1.0, power) / tl.where(is_sigmoid, 1 + power, total)


@triton.jit
def _value_of(orders):
    """Undoes `order_of`."""
    return tl.where(orders < 0, orders ^ (2**31 - 1), orders).to(tl.float32, bitcast=True)


@triton.jit
def _first_of_the_best(orders, indexes):
    """These are int32 and not keys, because a warp reduces int32 in one instruction."""
    return tl.min(tl.where(orders == tl.max(orders), indexes, 2**31 - 1))


@triton.jit
def _set_scores(operands, token, sets, set_count, set_size, softmax_terms):
    """Returns the sum of the two best biased scores of each of `sets`, which is a column.

    It reads the logits again, from the cache, because it needs a row for each set.
    """
    best = tl.full((_TILE_SETS, _TILE_EXPERTS), UNAVAILABLE, tl.int32)
    second = best
    for start in range(0, set_size, _TILE_EXPERTS):
        in_set = start + tl.arange(0, _TILE_EXPERTS)[None, :]
        expert = sets * set_size + in_set
        exists = (sets < set_count) & (in_set < set_size)
        logits = _read_logits(operands, token, expert, exists)
        bias = _read_bias(operands, expert, exists)
        biased_scores = _scores(operands, logits, softmax_terms) + bias
        orders = tl.where(exists, order_of(biased_scores), UNAVAILABLE)
        second = tl.maximum(second, tl.minimum(best, orders))
        best = tl.maximum(best, orders)

    # So far each column has its own two best. The set's second best is the best that is left,
    # unless two columns tie for the first place.
    best_of_set = tl.max(best, 1, keep_dims=True)
    is_best = best == best_of_set
    is_tie = tl.sum(is_best.to(tl.int32), 1, keep_dims=True) > 1
    runner_up = tl.max(tl.where(is_best, second, best), 1, keep_dims=True)
    return _value_of(best_of_set) + _value_of(tl.where(is_tie, best_of_set, runner_up))


@triton.jit
def _in_best_sets(operands, token, expert, k, softmax_terms):
    """Returns which of the experts are in the best `topk_group` sets."""
    set_count = operands.n_group.value.to(tl.int32)
    set_size = k // set_count
    all_sets = tl.arange(0, _MAX_SETS)
    set_orders = tl.full((_MAX_SETS,), UNAVAILABLE, tl.int32)
    for start in range(0, set_count, _TILE_SETS):
        sets = start + tl.arange(0, _TILE_SETS)[:, None]
        scores = _set_scores(operands, token, sets, set_count, set_size, softmax_terms)
        # Move each set's result from its row of the tile to its place among all sets.
        is_own_place = (sets == all_sets[None, :]) & (sets < set_count)
        placed = tl.max(tl.where(is_own_place, order_of(scores), UNAVAILABLE), 0)
        set_orders = tl.maximum(set_orders, placed)

    in_best_sets = expert < 0
    for _ in range(operands.topk_group.value.to(tl.int32)):
        best_set = _first_of_the_best(set_orders, all_sets)
        set_orders = tl.where(all_sets == best_set, UNAVAILABLE, set_orders)
        first = best_set * set_size
        in_best_sets |= (expert >= first) & (expert < first + set_size)
    return in_best_sets


@triton.jit
def _weights(operands, logits, is_chosen, softmax_terms):
    """Returns the weights of a token's choices, from their logits."""
    scores = _scores(operands, logits, softmax_terms)
    if operands.renormalize.value != 0:
        if operands.sigmoid.value != 0:
            shares = renormalized(logits, is_chosen, SIGMOID=True)
        else:
            shares = renormalized(logits, is_chosen, SIGMOID=False)
        # A softmax is NaN throughout if any logit is, even one that was not chosen.
        scores = tl.where(scores != scores, scores, shares)
    return scores * operands.scale.value


@triton.jit
def choose(operands, m, k, FACTS: tl.constexpr, EXPERT_LIMIT: tl.constexpr, PDL: tl.constexpr):
    """A CTA is one warp, and has one token."""
    token = tl.program_id(0).to(tl.int64)
    top_k = operands.top_k.value.to(tl.int32)
    expert = tl.arange(0, EXPERT_LIMIT)
    is_eligible = expert < k
    follow_predecessor(PDL)
    if token >= m:  # a call with no tokens has one CTA
        return

    logits = _read_logits(operands, token, expert, is_eligible)
    bias = _read_bias(operands, expert, is_eligible)
    largest = 0.0
    total = 1.0
    if operands.sigmoid.value == 0:
        largest = tl.max(logits)
        total = tl.sum(tl.exp(logits - largest))
    softmax_terms = (largest, total)

    # Without a bias, the logits have the same order as the scores, and no ties from rounding.
    ranked_by = logits
    if present(operands.bias):
        ranked_by = _scores(operands, logits, softmax_terms) + bias
    if operands.n_group.value > 1:
        is_eligible = _in_best_sets(operands, token, expert, k, softmax_terms)

    # From here on, each lane of the warp has one of the token's choices.
    ranks = tl.arange(0, _MAX_TOP_K)
    chosen = tl.zeros_like(ranks)
    orders = tl.where(is_eligible, order_of(ranked_by), UNAVAILABLE)
    for rank in range(top_k):
        best = _first_of_the_best(orders, expert)
        orders = tl.where(expert == best, UNAVAILABLE, orders)
        chosen = tl.where(ranks == rank, best, chosen)

    is_chosen = ranks < top_k
    chosen_logits = _read_logits(operands, token, chosen, is_chosen)
    weights = _weights(operands, chosen_logits, is_chosen, softmax_terms)
    choice = token * top_k + ranks
    tl.store(operands.experts.pointer + choice, chosen, is_chosen)
    tl.store(operands.weights.pointer + choice, weights, is_chosen)


@triton.jit
def sort(operands, m, k, batch, FACTS: tl.constexpr, AT_ONCE: tl.constexpr, PDL: tl.constexpr):
    top_k = operands.top_k.value.to(tl.int32)
    sort_choices(operands, m, batch, top_k, present(operands.row_weights), groups_of, AT_ONCE, PDL)
