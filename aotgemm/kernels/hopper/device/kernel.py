"""The top level of the Hopper GEMM, in which producer warps feed one to three consumer warpgroups.

The tile decides whether this is a persistent kernel for prefill (cooperative or ping-pong), or a
kernel for decode, with swapped operands and K split over a cluster.
"""

from functools import partial

import cutlass.cute as cute
from cutlass import Int32

from aotgemm.kernels.hopper.device import ptx, relay
from aotgemm.kernels.hopper.device.barriers import NamedBarrier
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.epilogue import Epilogue
from aotgemm.kernels.hopper.device.flow import if_else, when
from aotgemm.kernels.hopper.device.gather import gather
from aotgemm.kernels.hopper.device.handover import take_over
from aotgemm.kernels.hopper.device.mainloop import MainLoop
from aotgemm.kernels.hopper.device.pipeline import Pipeline
from aotgemm.kernels.hopper.device.producer import prefetch_while_waiting, produce
from aotgemm.kernels.hopper.device.scales import copy_scales
from aotgemm.kernels.hopper.device.scheduler import Scheduler
from aotgemm.kernels.hopper.device.split_k import AsyncExchange, Exchange
from aotgemm.kernels.hopper.device.unaligned import copy_rows
from aotgemm.kernels.hopper.smem import MBARRIER_BYTES
from aotgemm.kernels.hopper.warps import Role

_WORK_OF_ROLE = {
    Role.TMA: produce,
    Role.PREFETCH: prefetch_while_waiting,
    Role.SCALES: copy_scales,
    Role.GATHER: gather,
    Role.UNALIGNED_COPY: copy_rows,
}


def gemm(cta: Cta) -> None:
    geometry = cta.geometry
    pipeline = Pipeline(cta)
    _set_up(cta, pipeline)
    scheduler = Scheduler(cta)  # made before the barrier, so that its divisions overlap the set-up
    if geometry.multicast > 1:
        ptx.cluster_sync(publish=False)
    else:
        ptx.sync(NamedBarrier.CTA, cta.config.threads)
        if geometry.exchanges_async:
            ptx.cluster_arrive()  # `AsyncExchange.send` has the matching wait

    # The producers' code comes last, as ptxas treats no value as uniform after a one-lane branch.
    with when(cta.warpgroup != geometry.warpgroups):
        if cta.config.moves_registers:
            cute.arch.setmaxregister_increase(cta.registers.allocation.consumer)
        _run_consumer(cta, scheduler, pipeline)

    with when(cta.warpgroup == geometry.warpgroups):
        if cta.config.moves_registers:
            cute.arch.setmaxregister_decrease(cta.registers.allocation.producer)
        _run_producers(cta, scheduler, pipeline)


def _set_up(cta: Cta, pipeline: Pipeline) -> None:
    """One thread initialises the mbarriers while another prefetches the tensor maps."""
    with when((cta.warp == 0) & ptx.elect()):
        pipeline.initialise()
        ptx.mbarrier_init(cta.regions["start_barrier"], 1)
        if cta.config.early_fetch.fills_while_paced:
            assert cta.geometry.converts, "only those tiles have room for the counter"
            ptx.store_shared_bits(cta.regions["claims"], Int32(0), 4)
        for index in range(cta.geometry.warpgroups * cta.smem.input_buffers):
            ptx.mbarrier_init(cta.regions["buffer_barriers"] + index * MBARRIER_BYTES, 1)
        if cta.geometry.exchanges_async:
            ptx.mbarrier_init(cta.regions["exchange_barrier"], 1)
            ptx.mbarrier_expect(cta.regions["exchange_barrier"], cta.geometry.exchange_bytes)
        cute.arch.mbarrier_init_fence()
    with when((cta.warp == 1) & ptx.elect()):
        for tensor_map in cta.tensor_maps():
            ptx.prefetch_map(tensor_map)


def _run_producers(cta: Cta, scheduler: Scheduler, pipeline: Pipeline) -> None:
    """Sends each warp of the last warpgroup to the code for its role."""
    roles = cta.config.producer_warps
    for role in reversed(dict.fromkeys(roles)):
        warp = cta.warp & 3
        first, count = roles.index(role), roles.count(role)
        has_role = warp == first if count == 1 else (warp >= first) & (warp < first + count)
        with when(has_role):
            _WORK_OF_ROLE[role](scheduler, pipeline)


def _run_consumer(cta: Cta, scheduler: Scheduler, pipeline: Pipeline) -> None:
    main_loop = MainLoop(scheduler, pipeline)
    # With pingpong, the two warpgroups take the CTA's tiles in turn.
    first_wave, stride = (cta.warpgroup, 2) if cta.tile.pingpong else (0, 1)
    cute.arch.griddepcontrol_wait()
    # This has to follow the wait, as the next kernel may assume that only this one still runs.
    cute.arch.griddepcontrol_launch_dependents()
    locate = partial(take_over, scheduler, pipeline) if cta.smem.hands_over else None
    with scheduler.each_tile(first_wave, stride, locate) as work:
        epilogue = Epilogue(cta, work)
        main_loop.run(work, epilogue.matrices.request_inputs)
        if cta.geometry.shares_of_k > 1:
            exchange = AsyncExchange(cta) if cta.geometry.exchanges_async else Exchange(cta)
            exchange.send(main_loop.sums())
            with when(epilogue.is_owner):
                epilogue.run(exchange.receive())
        elif cta.config.can_relay:
            if_else(
                work.finishes,
                then=lambda: epilogue.run(main_loop.sums()),
                otherwise=lambda: relay.send(cta, main_loop.multiplier.accumulators),
            )
        else:
            epilogue.run(main_loop.sums())
    if not cta.tile.direct:
        # The CTA must keep its shared memory until TMA has read the last results from it.
        with when(cta.leads_warpgroup()):
            ptx.tma_wait_stores(0)
