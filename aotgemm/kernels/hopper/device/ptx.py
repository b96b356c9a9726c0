"""Wraps the PTX instructions that the kernel uses as inline assembly.

An address in shared memory is an Int32, and one in global memory is an Int64.
"""

from collections.abc import Sequence
from typing import Any

from cutlass import Boolean, Float32, Int32, Int64, Numeric
from cutlass._mlir.dialects import llvm

# L2 cache policies, as `createpolicy` would encode them.
EVICT_NORMAL = 0x1000000000000000
EVICT_FIRST = 0x12F0000000000000

_CONSTRAINTS = {Int32: "r", Int64: "l", Float32: "f", Boolean: "b"}


def asm(text: str, *inputs: Any, out: Sequence[type] = (), pure: bool = False) -> Any:
    """Emits inline PTX, whose operands $0, $1, ... are the outputs and then the inputs.

    `out` has the outputs' types. The result is None, the one output, or a list of them. LLVM may
    move, merge or drop a `pure` statement, and keeps all others in their order.
    """
    values = [Int32(value) if isinstance(value, int) else value for value in inputs]
    constraints = [f"={_CONSTRAINTS[kind]}" for kind in out]
    constraints += [_CONSTRAINTS[type(value)] for value in values]
    types = [kind.mlir_type for kind in out]  # type: ignore[attr-defined]
    returned = llvm.StructType.get_literal(types) if len(out) > 1 else next(iter(types), None)
    result = llvm.inline_asm(
        returned,
        [value.ir_value() for value in values],
        text,
        ",".join(constraints),
        has_side_effects=not pure,
    )
    if len(out) > 1:
        return [kind(llvm.extractvalue(types[i], result, [i])) for i, kind in enumerate(out)]
    return out[0](result) if out else None


def _vector(first: int, count: int) -> str:
    """A PTX vector of consecutive operands, such as "{$2, $3}"."""
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def keep(value: Numeric) -> None:
    """Stops the DSL from dropping a parameter that this variant happens not to use."""
    asm("// keeps $0", value)


def copied(value: Numeric) -> Numeric:
    """Returns a value of 32 bits unchanged. LLVM has to compute it here, and cannot put that off.
    The copy itself costs nothing, as ptxas gives both the same register."""
    return asm("mov.b32 $0, $1;", value, out=[type(value)])


def across_warp(op: str, value: Int32) -> Int32:
    """The unsigned "min" or "max" of all 32 lanes' values."""
    return asm(f"redux.sync.{op}.u32 $0, $1, 0xffffffff;", value, out=[Int32])


def pinned(value: Int32) -> Int32:
    """Returns a warp-uniform value unchanged, in a form that ptxas cannot compute again later. So
    ptxas has to keep it in a register."""
    return across_warp("min", value)


def elect() -> Boolean:
    """True in one lane of the warp, the same one each time."""
    return asm("elect.sync _|$0, 0xffffffff;", out=[Boolean])


def sync(barrier: Int32 | int, threads: int) -> None:
    asm(f"bar.sync $0, {threads};", barrier)


def arrive(barrier: Int32, threads: int) -> None:
    asm(f"bar.arrive $0, {threads};", barrier)


def sync_lanes(lanes: Int32) -> None:
    asm("bar.warp.sync $0;", lanes)


def cluster_sync(publish: bool) -> None:
    """Waits for the cluster's threads that have not exited. `publish` orders their stores."""
    asm(f"barrier.cluster.arrive.{'release' if publish else 'relaxed'};\nbarrier.cluster.wait;")


def cluster_arrive() -> None:
    asm("barrier.cluster.arrive.relaxed;")


def cluster_wait() -> None:
    asm("barrier.cluster.wait;")


def in_cta(address: Int32, rank: Int32 | int) -> Int32:
    """The same shared address in another CTA of the cluster."""
    return asm("mapa.shared::cluster.u32 $0, $1, $2;", address, rank, out=[Int32], pure=True)


def mbarrier_init(barrier: Int32, arrivals: int) -> None:
    asm(f"mbarrier.init.shared::cta.b64 [$0], {arrivals};", barrier)


def mbarrier_expect(barrier: Int32, size: Int32 | int) -> None:
    asm("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", barrier, size)


def mbarrier_arrive(barrier: Int32, condition: Boolean, remote: bool) -> None:
    space = "cluster" if remote else "cta"
    asm(f"@$1 mbarrier.arrive.shared::{space}.b64 _, [$0];", barrier, condition)


def mbarrier_wait(barrier: Int32, parity: Int32) -> None:
    asm(
        "{ .reg .pred done;\nAGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n"
        "@!done bra AGAIN; }",
        barrier,
        parity,
    )


def mbarrier_wait_at_most(barrier: Int32, cycles: Int32 | int) -> Boolean:
    """Waits for the barrier's first phase to end, for at most `cycles`. Returns whether it did."""
    return asm(
        "{ .reg .pred stop; .reg .b32 start, now;\nmov.u32 start, %clock;\n"
        "AGAIN: mbarrier.test_wait.parity.shared::cta.b64 $0, [$1], 0;\n"
        "mov.u32 now, %clock; sub.u32 now, now, start; setp.ge.or.u32 stop, now, $2, $0;\n"
        "@!stop bra AGAIN; }",
        barrier,
        cycles,
        out=[Boolean],
    )


def add_to_shared(address: Int32, value: int) -> Int32:
    """Atomically adds to a word of shared memory, and returns what it held before."""
    return asm(f"atom.shared.add.u32 $0, [$1], {value};", address, out=[Int32])


def exit_if(condition: Boolean) -> None:
    asm("@$0 exit;", condition)


def prefetch_map(tensor_map: Int64) -> None:
    asm("prefetch.tensormap [$0];", tensor_map)


# TMA counts coordinates from the contiguous axis outwards.


def tma_load(
    target: Int32,
    tensor_map: Int64,
    at: Sequence[Int32],
    barrier: Int32,
    policy: Int64,
    receivers: Int32 | None = None,
) -> None:
    """Copies a box to shared memory: of this CTA, or of each CTA in the `receivers` mask."""
    copy = f"cp.async.bulk.tensor.{len(at)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    places = f".L2::cache_hint [$0], [$1, {_vector(4, len(at))}], [$2]"
    operands = (target, tensor_map, barrier, policy, *at)
    if receivers is None:
        asm(f"{copy}{places}, $3;", *operands)
    else:
        mask = f".reg .b16 mask; cvt.u16.u32 mask, ${len(operands)};"
        asm(f"{{ {mask}\n{copy}.multicast::cluster{places}, mask, $3; }}", *operands, receivers)


def tma_prefetch(tensor_map: Int64, at: Sequence[Int32]) -> None:
    box = f"[$0, {_vector(1, len(at))}]"
    asm(f"cp.async.bulk.prefetch.tensor.{len(at)}d.L2.global {box};", tensor_map, *at)


def bulk_load(target: Int32, source: Int64, size: int, barrier: Int32, policy: Int64) -> None:
    """Copies contiguous bytes to this CTA's shared memory."""
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
    asm(f"{copy} [$0], [$1], {size}, [$2], $3;", target, source, barrier, policy)


def bulk_prefetch(source: Int64, size: int) -> None:
    asm(f"cp.async.bulk.prefetch.L2.global [$0], {size};", source)


def tma_store(tensor_map: Int64, at: Sequence[Int32], source: Int32) -> None:
    copy = f"cp.async.bulk.tensor.{len(at)}d.global.shared::cta.bulk_group"
    asm(f"{copy} [$0, {_vector(2, len(at))}], [$1];", tensor_map, source, *at)


def tma_commit_stores() -> None:
    asm("cp.async.bulk.commit_group;")


def tma_wait_stores(pending: int) -> None:
    """Waits until all but the last `pending` groups have left shared memory."""
    asm(f"cp.async.bulk.wait_group.read {pending};")


def fence_async_proxy() -> None:
    """Orders this thread's ordinary accesses to shared memory with those of TMA and wgmma."""
    asm("fence.proxy.async.shared::cta;")


def load_matrices(address: Int32, transpose: bool) -> list[Int32]:
    shape = "x4.trans" if transpose else "x4"
    text = f"ldmatrix.sync.aligned.m8n8.{shape}.shared.b16 {_vector(0, 4)}, [$4];"
    return list(asm(text, address, out=[Int32] * 4))


def store_matrices(address: Int32, words: Sequence[Int32], transpose: bool) -> None:
    shape = "x4.trans" if transpose else "x4"
    asm(f"stmatrix.sync.aligned.m8n8.{shape}.shared.b16 [$0], {_vector(1, 4)};", address, *words)


def load_shared(address: Int32, count: int, kind: type = Float32) -> list[Any]:
    element = "f32" if kind is Float32 else "b32"
    if count == 1:
        return [asm(f"ld.shared.{element} $0, [$1];", address, out=[kind])]
    text = f"ld.shared.v{count}.{element} {_vector(0, count)}, [${count}];"
    return list(asm(text, address, out=[kind] * count))


def store_shared(address: Int32, value: Float32) -> None:
    asm("st.shared.f32 [$0], $1;", address, value)


def store_shared_words(
    address: Int32, words: Sequence[Numeric], condition: Boolean | bool = True
) -> None:
    text = f"@$1 st.shared.v{len(words)}.b32 [$0], {_vector(2, len(words))};"
    asm(text, address, Boolean(condition), *words)


def store_in_cluster(address: Int32, values: Sequence[Numeric]) -> None:
    asm(f"st.shared::cluster.v4.b32 [$0], {_vector(1, 4)};", address, *values)


def store_async(address: Int32, values: Sequence[Numeric], barrier: Int32) -> None:
    """Stores to any CTA of the cluster. The bytes count on that CTA's barrier as they arrive."""
    store = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
    asm(f"{store} [$0], {_vector(2, 4)}, [$1];", address, barrier, *values)


def load_bits(address: Int64, size: int, condition: Boolean) -> Int32:
    """Loads an element's bits, or gives 0 if the condition is false. The thread waits for the load
    only when it uses them, so a caller hides the latency by converting them later."""
    text = f"mov.b32 $0, 0;\n@$2 ld.global.u{size * 8} $0, [$1];"
    return asm(text, address, condition, out=[Int32])


def store_bits(address: Int64, bits: Int32, size: int, condition: Boolean) -> None:
    asm(f"@$2 st.global.u{size * 8} [$0], $1;", address, bits, condition)


def load_shared_bits(address: Int32, size: int) -> Int32:
    return asm(f"ld.shared.u{size * 8} $0, [$1];", address, out=[Int32])


def store_shared_bits(address: Int32, bits: Int32, size: int) -> None:
    asm(f"st.shared.u{size * 8} [$0], $1;", address, bits)


def advance(address: Int64, by: Int64) -> Int64:
    """An addition that LLVM cannot turn into a multiplication."""
    return asm("add.u64 $0, $1, $2;", address, by, out=[Int64], pure=True)


def copy_word(target: Int32, source: Int64, condition: Boolean) -> None:
    asm("@$2 cp.async.ca.shared.global [$0], [$1], 4;", target, source, condition)


def copy_piece(target: Int32, source: Int64, size: Int32, condition: Boolean) -> None:
    """Copies `size` bytes, and fills up to 16 with zeros."""
    asm("@$3 cp.async.cg.shared.global [$0], [$1], 16, $2;", target, source, size, condition)


def funnel_shift(low: Int32, high: Int32, bits: Int32) -> Int32:
    """The low word of the 64 bits `high:low`, shifted right by `bits` modulo 32."""
    return asm("shf.r.wrap.b32 $0, $1, $2, $3;", low, high, bits, out=[Int32], pure=True)


def nearest_tf32(word: Int32) -> Int32:
    """Rounds fp32 bits to tf32. Ties go to even, as in TMA's copies."""
    return asm("cvt.rn.tf32.f32 $0, $1;", word, out=[Int32], pure=True)


def arrive_after_copies(barrier: Int32) -> None:
    """Arrives on the barrier once all of this thread's cp.async copies so far have finished."""
    asm("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", barrier)


def wait_for_copies() -> None:
    asm("cp.async.wait_all;")


def add_in_order(total: Float32, value: Float32, factor: Float32 | None) -> Float32:
    """Returns total + value * factor, or total + value. It is marked as having side effects, so
    that it stays after the wait for the wgmma that writes `value`."""
    if factor is None:
        return asm("add.rn.f32 $0, $1, $2;", total, value, out=[Float32])
    return asm("fma.rn.f32 $0, $1, $2, $3;", value, factor, total, out=[Float32])


def shuffle(value: Int32, lane: Int32) -> Int32:
    return asm("shfl.sync.idx.b32 $0, $1, $2, 31, 0xffffffff;", value, lane, out=[Int32])


def shuffle_up(value: Int32, lanes: int) -> Int32:
    return asm(f"shfl.sync.up.b32 $0, $1, {lanes}, 0, 0xffffffff;", value, out=[Int32])


def shuffle_xor(value: Numeric, lanes: int) -> Numeric:
    return asm(f"shfl.sync.bfly.b32 $0, $1, {lanes}, 31, 0xffffffff;", value, out=[type(value)])


def mma(
    dtype: str, a: Sequence[Int32], b: Sequence[Int32], sums: Sequence[Float32]
) -> list[Float32]:
    """Multiplies 16 rows by 8 columns over 16 of K, in one warp. The fragments are laid out as
    wgmma's are."""
    operands = ", ".join([_vector(0, 4), _vector(4, 4), _vector(8, 2), _vector(10, 4)])
    text = f"mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32 {operands};"
    return list(asm(text, *a, *b, *sums, out=[Float32] * 4))


def load_index(address: Int64, size: int, condition: Boolean) -> Int32:
    """Loads an int32 or an int64, or gives -1 if the condition is false. An int64 saturates."""
    text = "{ .reg .b64 wide; mov.b64 wide, -1;\n"
    text += f"@$2 ld.global.s{size * 8} wide, [$1]; cvt.sat.s32.s64 $0, wide; }}"
    return asm(text, address, condition, out=[Int32])


def load_two_words(address: Int64) -> list[Int32]:
    return list(asm("ld.global.v2.u32 {$0, $1}, [$2];", address, out=[Int32] * 2))


def copy_from_row(target: Int32, first: Int64, row: Int32, pitch: Int64, size: Int32) -> None:
    """Copies `size` bytes from `first + row * pitch`, and fills up to 16 with zeros. It does
    nothing if `row` is negative. The address is computed inside the assembly, because LLVM would
    otherwise keep each row's address in two registers."""
    asm(
        "{ .reg .b64 at; .reg .pred exists; setp.ge.s32 exists, $2, 0; cvt.u64.u32 at, $2;\n"
        "mad.lo.u64 at, at, $3, $1; @exists cp.async.cg.shared.global [$0], [at], 16, $4; }",
        target,
        first,
        row,
        pitch,
        size,
    )


def store_words(address: Int64, words: Sequence[Numeric], condition: Boolean) -> None:
    text = f"@$1 st.global.v{len(words)}.b32 [$0], {_vector(2, len(words))};"
    asm(text, address, condition, *words)


def load_four_words(address: Int64, condition: Boolean) -> list[Int32]:
    """Gives zeros if the condition is false."""
    return _load_four("ld.global", address, condition, Int32)


def load_from_l2(address: Int64, kind: type, condition: Boolean) -> list[Any]:
    """Loads four 32-bit values, bypassing L1. Gives zeros if the condition is false."""
    return _load_four("ld.global.cg", address, condition, kind)


def _load_four(instruction: str, address: Int64, condition: Boolean, kind: type) -> list[Any]:
    zeros = " ".join(f"mov.b32 ${i}, 0;" for i in range(4))
    text = f"{zeros}\n@$5 {instruction}.v4.b32 {_vector(0, 4)}, [$4];"
    return list(asm(text, address, condition, out=[kind] * 4))


def store_release(address: Int64, value: Int64) -> None:
    """A thread of another CTA that sees this value also sees the stores that came before it."""
    asm("st.release.gpu.global.b64 [$0], $1;", address, value)


def wait_for_value(address: Int64, value: Int64) -> None:
    """Waits until `store_release` has put that value there."""
    asm(
        "{ .reg .pred differs; .reg .b64 found;\nAGAIN: ld.acquire.gpu.global.b64 found, [$0];\n"
        "setp.ne.b64 differs, found, $1; @differs bra AGAIN; }",
        address,
        value,
    )
