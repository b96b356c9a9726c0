"""The Hopper GEMM: a TMA producer feeding one to three wgmma consumers.

Its tile decides whether it is a persistent prefill kernel (cooperative or ping-pong) or a decode
kernel with swapped operands and K split over a cluster.
"""

import cutlass.cute as cute

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.epilogue import Epilogue
from aotgemm.kernels.hopper.code.flow import when
from aotgemm.kernels.hopper.code.mainloop import MainLoop
from aotgemm.kernels.hopper.code.pipeline import Pipeline
from aotgemm.kernels.hopper.code.producer import prefetch_while_waiting, produce
from aotgemm.kernels.hopper.code.scales import feed_scales
from aotgemm.kernels.hopper.code.scheduler import Scheduler
from aotgemm.kernels.hopper.code.split_k import Exchange

_HELPERS = {"produce": produce, "prefetch": prefetch_while_waiting, "scales": feed_scales}


def gemm(block: Block) -> None:
    geometry = block.geometry
    pipeline = Pipeline(block)
    _set_up(block, pipeline)
    scheduler = Scheduler(block)  # its divisions overlap the set-up
    if geometry.multicast > 1:
        ptx.cluster_sync(publish=False)
    else:
        ptx.sync(0, geometry.threads)
    for_producer, for_consumers = _registers(block)

    # The helpers come last: after their one-lane branches, ptxas takes no value to be uniform.
    with when(block.group != geometry.groups):
        if geometry.moves_registers:
            cute.arch.setmaxregister_increase(for_consumers)
        _consume(block, scheduler, pipeline)

    with when(block.group == geometry.groups):
        if geometry.moves_registers:
            cute.arch.setmaxregister_decrease(for_producer)
        for warp, helper in reversed(list(enumerate(geometry.helpers))):
            with when((block.warp & 3) == warp):
                _HELPERS[helper](scheduler, pipeline)


def _set_up(block: Block, pipeline: Pipeline) -> None:
    with when((block.warp == 0) & ptx.elect()):
        pipeline.initialise()
        ptx.mbarrier_init(block.start_barrier, 1)
        for index in range(block.geometry.groups * block.geometry.input_buffers):
            ptx.mbarrier_init(block.buffer_barriers + index * 8, 1)
        cute.arch.mbarrier_init_fence()
    with when((block.warp == 1) & ptx.elect()):
        for tensor_map in block.tensor_maps():
            ptx.prefetch_map(tensor_map)


def _registers(block: Block) -> tuple[int, int]:
    """A thread's registers in the producer and in the consumers; an SM has 512 a lane."""
    if block.geometry.groups == 3:
        return (40, 152) if block.program.grouped and block.geometry.registers < 128 else (32, 160)
    busy_helpers = block.program.grouped or block.program.block_scales
    return (24, 240) if block.geometry.registers > 160 and not busy_helpers else (40, 232)


def _consume(block: Block, scheduler: Scheduler, pipeline: Pipeline) -> None:
    main_loop = MainLoop(scheduler, pipeline)
    turns = (block.group, 2) if block.tile.pingpong else (0, 1)
    cute.arch.griddepcontrol_wait()
    # Not before the wait: the next kernel may take it that all but this one have ended.
    cute.arch.griddepcontrol_launch_dependents()
    with scheduler.each_tile(*turns) as work:
        epilogue = Epilogue(block, work)
        sums = main_loop.run(work, epilogue.matrices.request_inputs)
        if block.tile.split_k > 1:
            exchange = Exchange(block)
            exchange.send(sums)
            with when(epilogue.owns):
                epilogue.run(exchange.receive())
        else:
            epilogue.run(sums)
    if not block.tile.direct:
        with when(block.leads_group()):
            ptx.tma_wait_stores(0)
