"""The helper that turns a router's logits into each token's experts and their weights, and into
the offsets and row indexes of a grouped op.

A *choice* is one of a token's top_k experts, and has the number token * top_k + rank. The first
launch, `choose`, makes the choices. The second, `sort`, sorts them by expert. It keeps their order
within an expert, so it needs no atomics.

A router may divide its experts into `n_group` *sets*, and choose only from the best `topk_group` of
those. Here they are called sets because a *group* is the rows of one expert in the grouped op.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Axis, Operand
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import launch_of
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.dependent_launch import follow_predecessor
from aotgemm.kernels.triton_support.helper_calls import all_args, call_of
from aotgemm.kernels.triton_support.operands import present
from aotgemm.kernels.triton_support.reductions import NO_KEY, key_of, order_of

ALL_ROWS = 2**31 - 2**16  # a grid with this many rows in a tile has one CTA for each group
UNAVAILABLE = tl.constexpr(-(2**31))  # less than any result of `order_of`

# How many choices a CTA of the sort takes at once. It has one warp for each FEW_CHOICES.
FEW_CHOICES = 256
MANY_CHOICES = 4096


class _Router(NamedTuple):
    """The helper's settings. Objects and manifests store them under these names."""

    experts: int
    top_k: int
    sigmoid: int
    renormalize: int
    n_group: int
    topk_group: int
    sorted_weights: int


def define(
    dtype: Dtype,
    experts: int,
    top_k: int,
    score: str,
    renormalize: bool,
    n_group: int,
    topk_group: int,
    sorted_weights: bool,
) -> Helper:
    choices = Axis(), Axis("m", times=top_k)
    operands = [
        Operand("logits", "matrix", dtype, own_axes=(Axis("m"), Axis(times=experts))),
        Operand("bias", "list", "fp32", optional=True, own_axes=(Axis(), Axis(times=experts))),
        Operand("scale", "scalar", "fp32"),
        Operand("first_expert", "integer", "int64"),
        Operand("experts", "list", "int32", output=True, own_axes=choices),
        Operand("weights", "list", "fp32", output=True, own_axes=choices),
        Operand("offsets", "offsets", "int32", output=True),
        Operand("a_index", "list", "int32", output=True, optional=True, own_axes=choices),
        Operand("d_index", "list", "int32", output=True, optional=True, own_axes=choices),
        Operand("places", "list", "int32", output=True, optional=True, own_axes=choices),
    ]
    if sorted_weights:
        operands.append(
            Operand("row_weights", "list", "fp32", output=True, optional=True, own_axes=choices)
        )
    router = _Router(
        experts=experts,
        top_k=top_k,
        sigmoid=int(score == "sigmoid"),
        renormalize=int(renormalize),
        n_group=n_group,
        topk_group=topk_group,
        sorted_weights=int(sorted_weights),
    )
    parameters = ("m", "batch", *(operand.name for operand in operands))
    settings = tuple(router._asdict().items())
    return Helper("route", tuple(operands), parameters, settings, runs_when_empty=True)


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    few_tokens = FEW_CHOICES // dict(helper.settings)["top_k"]
    return {
        f"triton_{FEW_CHOICES}": _recipe(helper, arch, FEW_CHOICES, Needs(max_m=few_tokens)),
        f"triton_{MANY_CHOICES}": _recipe(helper, arch, MANY_CHOICES, Needs()),
    }


def _recipe(helper: Helper, arch: int, choices_at_once: int, needs: Needs) -> Recipe:
    args = all_args(helper, "m", "batch")
    choose_job = Job("triton", __name__, "choose", arch, args, details=(helper,))
    sort_job = Job("triton", __name__, "sort", arch, args, details=(helper, choices_at_once))
    launches = (
        (choose_job, launch_of(choose_job, Grid(m=1, n=0, over_batch=False))),
        (sort_job, launch_of(sort_job, Grid(m=ALL_ROWS, n=0))),
    )
    return Recipe(launches, regions=(), needs=needs)


def kernel_call(job: Job) -> KernelCall:
    helper = job.details[0]
    router = _Router(**dict(helper.settings))
    if job.kernel == "choose":
        return call_of(choose, job, warps=1, ROUTER=router)
    _, choices_at_once = job.details
    warps = choices_at_once // FEW_CHOICES
    return call_of(sort, job, warps=warps, ROUTER=router, AT_ONCE=choices_at_once)


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.constexpr_function
def _padded(count):
    return triton.next_power_of_2(count)


@triton.jit
def _in_best_sets(biased_scores, exists, ROUTER: tl.constexpr):
    """Returns which experts are in the best `topk_group` sets. Each row is one set.

    A set's score is the sum of its two best biased scores.
    """
    sets = tl.arange(0, biased_scores.shape[0])[:, None]
    in_set = tl.arange(0, biased_scores.shape[1])[None, :]
    keys = tl.where(exists, key_of(biased_scores, in_set), NO_KEY)
    is_best = keys == tl.max(keys, 1, keep_dims=True)
    is_second = keys == tl.max(tl.where(is_best, NO_KEY, keys), 1, keep_dims=True)
    set_scores = tl.sum(tl.where(is_best | is_second, biased_scores, 0.0), 1, keep_dims=True)
    set_keys = tl.where(sets < ROUTER.n_group, key_of(set_scores, sets), NO_KEY)
    better_sets = tl.sum((set_keys < set_keys.T).to(tl.int32), 1, keep_dims=True)
    return exists & (better_sets < ROUTER.topk_group)


@triton.jit
def renormalized(logits, is_chosen, SIGMOID: tl.constexpr):
    """Returns each chosen score over the sum of the chosen scores.

    The scores themselves may be too small for fp32, so this starts again from the logits, and
    leaves out a factor that the chosen scores have in common. A softmax is proportional to exp(x),
    and a sigmoid equals exp(min(x, 0)) / (1 + exp(-|x|)).
    """
    exponents = logits
    if SIGMOID:
        exponents = tl.where(logits > 0, 0.0, logits)
    exponents = tl.where(is_chosen, exponents, float("-inf"))
    largest = tl.max(exponents)
    # If every chosen logit is -inf, there is nothing to share out, and the weights are 0.
    all_zero = largest == float("-inf")
    scaled = tl.exp(exponents - tl.where(all_zero, 0.0, largest))
    if SIGMOID:
        scaled = tl.where(is_chosen, scaled / (1 + tl.exp(-tl.abs(logits))), 0.0)
    return scaled / tl.where(all_zero, 1.0, tl.sum(scaled))


@triton.jit
def choose(operands, m, batch, FACTS: tl.constexpr, ROUTER: tl.constexpr, PDL: tl.constexpr):
    """A CTA is one warp and has one token. Its tensors have a row for each set of experts."""
    SET_SIZE: tl.constexpr = ROUTER.experts // ROUTER.n_group
    token = tl.program_id(0).to(tl.int64)
    in_set = tl.arange(0, _padded(SET_SIZE))[None, :]
    expert = tl.arange(0, _padded(ROUTER.n_group))[:, None] * SET_SIZE + in_set
    exists = (in_set < SET_SIZE) & (expert < ROUTER.experts)
    follow_predecessor(PDL)
    if token >= m:  # a call with no tokens has one CTA
        return

    pointers = operands.logits.pointer + token * operands.logits.row_stride
    pointers += expert.to(tl.int64) * operands.logits.col_stride
    logits = tl.load(pointers, exists, float("-inf")).to(tl.float32)
    if ROUTER.sigmoid:
        scores = 1 / (1 + tl.exp(-logits))
    else:
        scores = tl.exp(logits - tl.max(logits))
        scores /= tl.sum(scores)
    bias = operands.bias
    biased_scores = scores + tl.load(bias.pointer + expert, exists & present(bias), 0.0)
    if ROUTER.n_group > 1:
        exists = _in_best_sets(biased_scores, exists, ROUTER)

    # Without a bias, the logits have the same order as the scores, and no ties from rounding.
    ranked_by = tl.where(present(bias), biased_scores, logits)
    # These are int32 and not keys, because a warp reduces int32 in one instruction.
    orders = tl.where(exists, order_of(ranked_by), UNAVAILABLE)
    ranks = tl.full(orders.shape, -1, tl.int32)
    for rank in tl.static_range(ROUTER.top_k):
        is_best = orders == tl.max(orders)
        is_best &= expert == tl.min(tl.where(is_best, expert, ROUTER.experts))  # the first of a tie
        ranks = tl.where(is_best, rank, ranks)
        orders = tl.where(is_best, UNAVAILABLE, orders)

    if ROUTER.renormalize:
        # A softmax is NaN throughout if any logit is, even one that was not chosen.
        is_nan = scores != scores
        scores = tl.where(is_nan, scores, renormalized(logits, ranks >= 0, ROUTER.sigmoid))
    choice = token * ROUTER.top_k + ranks
    tl.store(operands.experts.pointer + choice, expert, ranks >= 0)
    tl.store(operands.weights.pointer + choice, scores * operands.scale.value, ranks >= 0)


@triton.jit
def groups_of(operands, choice, choice_count, top_k):
    """Returns each choice's expert, counted from this GPU's first; or -1 past the last choice."""
    first_expert = operands.first_expert.value.to(tl.int32)
    exists = choice < choice_count
    experts = tl.load(operands.experts.pointer + choice, exists)
    return tl.where(exists, experts - first_expert, -1)


@triton.jit
def _store_if_present(output, indexes, values, mask):
    tl.store(output.pointer + indexes, values, mask & present(output))


@triton.jit
def sort(
    operands,
    m,
    batch,
    FACTS: tl.constexpr,
    ROUTER: tl.constexpr,
    AT_ONCE: tl.constexpr,
    PDL: tl.constexpr,
):
    sort_choices(operands, m, batch, ROUTER.top_k, ROUTER.sorted_weights, groups_of, AT_ONCE, PDL)


@triton.jit
def sort_choices(
    operands,
    m,
    batch,
    top_k,
    has_row_weights,
    GROUPS_OF: tl.constexpr,
    AT_ONCE: tl.constexpr,
    PDL: tl.constexpr,
):
    """The body of every kernel that sorts choices. GROUPS_OF is a function like `groups_of`.

    `top_k` and `has_row_weights` may be constants, or values at run time.

    A CTA has one of the `batch` groups, and reads all choices twice. With no groups there is still
    one CTA, which writes the first offset and marks every choice as being on another GPU.
    """
    group = tl.program_id(0)
    choice_count = m * top_k
    in_step = tl.arange(0, AT_ONCE)
    follow_predecessor(PDL)

    # The group's rows start after those of all earlier groups.
    earlier_choices = tl.zeros_like(in_step)
    for start in range(0, choice_count, AT_ONCE):
        groups = GROUPS_OF(operands, start + in_step, choice_count, top_k)
        earlier_choices += ((groups >= 0) & (groups < group)).to(tl.int32)
    next_row = tl.sum(earlier_choices)
    tl.store(operands.offsets.pointer + group, next_row)

    # Each of the group's choices gets the next row.
    for start in range(0, choice_count, AT_ONCE):
        choice = start + in_step
        groups = GROUPS_OF(operands, choice, choice_count, top_k)
        in_group = (groups == group) & (group < batch)
        rows = next_row + tl.cumsum(in_group.to(tl.int32)) - 1
        _store_if_present(operands.a_index, rows, choice // top_k, in_group)
        _store_if_present(operands.d_index, rows, choice, in_group)
        if has_row_weights:
            weights = tl.load(operands.weights.pointer + choice, in_group)
            _store_if_present(operands.row_weights, rows, weights, in_group)
        # The first CTA also gives the place -1 to the choices whose experts are on other GPUs.
        elsewhere = (group == 0) & (choice < choice_count) & ((groups < 0) | (groups >= batch))
        places = tl.where(in_group, rows, -1)
        _store_if_present(operands.places, choice, places, in_group | elsewhere)
        next_row += tl.sum(in_group.to(tl.int32))
    tl.store(operands.offsets.pointer + batch, next_row, group == batch - 1)
