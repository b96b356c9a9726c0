"""Decides on which stream and device a Python call runs, and orders it with its arrays' streams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from aotgemm.binding.driver import call, cuda, current_context, inside
from aotgemm.binding.sources import LEGACY_STREAM, Source
from aotgemm.errors import AotgemmError, InputError

_PER_THREAD_STREAM = 2  # any larger handle belongs to a context


class Place:
    def __init__(self, sources: Sequence[Source], stream: int | None) -> None:
        devices = {source.device for source in sources} - {None}
        if stream is None and len(devices) > 1:
            where = (f"{each.name} on {each.device}" for each in sources if each.device is not None)
            raise InputError(f"the arrays are on several GPUs: {', '.join(where)}")
        current = [source.stream for source in sources if source.follows_caller]
        named = [source.stream for source in sources if source.stream and not source.follows_caller]
        if stream is None:
            stream = next(iter(current + named), None)
        self.stream, self._sources = stream or LEGACY_STREAM, sources
        self._others = set(named) - {self.stream}

    @contextmanager
    def entered(self) -> Iterator[int | None]:
        """Makes the call's context current, and gives it; None if there is none to be had, which
        the library will then say."""
        context = self._context()
        if not context:
            yield None
            return
        with inside(context):
            yield context

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """The work comes after all that the arrays' own streams hold, and before what they get.

        A stream that is being captured cannot wait for one that is not.
        """
        others = (
            () if not self._others or call("cuStreamIsCapturing", self.stream) else self._others
        )
        for other in others:
            _follow(self.stream, other)
        yield
        for other in others:
            _follow(other, self.stream)

    def _context(self) -> int | None:
        current = current_context()
        if current is None:
            return None
        if self.stream > _PER_THREAD_STREAM:
            return int(call("cuStreamGetCtx", self.stream))
        device = self._device()
        if device is None or (current and int(call("cuCtxGetDevice")) == device):
            return current
        return _primary_context(device)

    def _device(self) -> int | None:
        ordinal = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        for source in self._sources:
            if source.device is not None:
                return source.device
            with suppress(AotgemmError):  # an empty array has no memory
                return int(call("cuPointerGetAttribute", ordinal, source.address))
        return None


@cache
def _primary_context(device: int) -> int:
    return int(call("cuDevicePrimaryCtxRetain", device))


def _follow(later: int, earlier: int) -> None:
    event = call("cuEventCreate", cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", later, event, 0)
    finally:
        call("cuEventDestroy", event)
