"""The CUDA driver's functions, with their failures as exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cuda

from aotgemm.errors import AotgemmError

__all__ = ["call", "cuda", "current_context", "inside"]


def call(function: str, *args: Any) -> Any:
    """Returns the function's result, if it has one."""
    try:
        status, *results = getattr(cuda, function)(*args)
    except RuntimeError:  # libcuda.so.1 cannot be opened
        raise AotgemmError("this needs an NVIDIA GPU, and there is no driver here") from None
    if status:
        raise AotgemmError(f"{function} failed: {status.name}")
    return results[0] if results else None


def current_context() -> int | None:
    """0 if this thread has none; None if nothing has started CUDA, which this does not either."""
    try:
        return int(call("cuCtxGetCurrent") or 0)
    except AotgemmError:
        return None


@contextmanager
def inside(context: int) -> Iterator[None]:
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent")
