"""Decides on which stream and device a Python call runs, and orders it with its arrays' streams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from aotgemm.binding.array_protocols import LEGACY_STREAM, ForeignArray
from aotgemm.binding.driver import call, cuda, current_context, in_context
from aotgemm.errors import AotgemmError, InputError

# Handles up to this one are the default streams. Any larger handle belongs to one context.
_PER_THREAD_STREAM = 2


class Placement:
    """The stream and the context of one call.

    The stream is the first of these that exists: the one that the user gave, PyTorch's current
    stream if the call has a tensor, the first stream that an array names, and the null stream.
    """

    def __init__(self, arrays: Sequence[ForeignArray], stream: int | None) -> None:
        torch_streams = [array.stream for array in arrays if array.is_torch_tensor]
        named_streams = [
            array.stream for array in arrays if array.stream and not array.is_torch_tensor
        ]
        if stream is None:
            _refuse_several_gpus(arrays)
            candidates = torch_streams + named_streams
            stream = candidates[0] if candidates else None
        self.stream = stream or LEGACY_STREAM
        self._arrays = arrays
        self._other_streams = set(named_streams) - {self.stream}

    @contextmanager
    def context_made_current(self) -> Iterator[int | None]:
        """Makes the call's context current, and yields it.

        If there is no context to be had, this yields None, and the C library reports the error.
        """
        context = self._context()
        if not context:
            yield None
            return
        with in_context(context):
            yield context

    @contextmanager
    def ordered_with_other_streams(self) -> Iterator[None]:
        """Orders the work that the block enqueues with the streams that the arrays name.

        The work waits for all that those streams hold now, and what they get later waits for it.
        Nothing is ordered during a capture, as a captured stream cannot wait for an uncaptured one.
        """
        other_streams = self._other_streams
        if other_streams and call("cuStreamIsCapturing", self.stream):
            other_streams = set()
        for other in other_streams:
            _make_wait(self.stream, waits_for=other)
        yield
        for other in other_streams:
            _make_wait(other, waits_for=self.stream)

    def _context(self) -> int | None:
        current = current_context()
        if current is None:
            return None
        if self.stream > _PER_THREAD_STREAM:
            return int(call("cuStreamGetCtx", self.stream))
        # Every context has the default streams, so the arrays' device decides.
        device = self._device_of_arrays()
        if device is None or (current and int(call("cuCtxGetDevice")) == device):
            return current
        return _primary_context(device)

    def _device_of_arrays(self) -> int | None:
        ordinal = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        for array in self._arrays:
            if array.device is not None:
                return array.device
            with suppress(AotgemmError):  # An empty array has no memory to ask about.
                return int(call("cuPointerGetAttribute", ordinal, array.address))
        return None


def _refuse_several_gpus(arrays: Sequence[ForeignArray]) -> None:
    on_known_gpus = [array for array in arrays if array.device is not None]
    if len({array.device for array in on_known_gpus}) > 1:
        places = ", ".join(f"{array.name} on {array.device}" for array in on_known_gpus)
        raise InputError(f"the arrays are on several GPUs: {places}")


@cache
def _primary_context(device: int) -> int:
    return int(call("cuDevicePrimaryCtxRetain", device))


def _make_wait(stream: int, waits_for: int) -> None:
    event = call("cuEventCreate", cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        call("cuEventRecord", event, waits_for)
        call("cuStreamWaitEvent", stream, event, 0)
    finally:
        call("cuEventDestroy", event)
