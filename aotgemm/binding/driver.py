"""Calls the CUDA driver's functions, and turns their failures into exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cuda

from aotgemm.errors import AotgemmError

__all__ = ["call", "cuda", "current_context", "in_context"]


def call(function: str, *args: Any) -> Any:
    """Calls the driver's function of that name, and returns its result, if it has one."""
    try:
        status, *results = getattr(cuda, function)(*args)
    except RuntimeError:  # libcuda.so.1 cannot be opened
        raise AotgemmError("this needs an NVIDIA GPU, and there is no driver here") from None
    if status:
        raise AotgemmError(f"{function} failed: {status.name}")
    return results[0] if results else None


def current_context() -> int | None:
    """Returns this thread's context, or 0 if it has none.

    Returns None if nothing has initialised CUDA yet. This function does not initialise it.
    """
    try:
        return int(call("cuCtxGetCurrent") or 0)
    except AotgemmError:
        return None


@contextmanager
def in_context(context: int) -> Iterator[None]:
    """Makes `context` current for the length of the block."""
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent")
