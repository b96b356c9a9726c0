"""Asks a caller's array where it is: through DLPack, or `__cuda_array_interface__`."""

import sys
from contextlib import suppress
from typing import Any

from aotgemm.binding import dlpack
from aotgemm.binding.dlpack import Exported
from aotgemm.errors import InputError
from aotgemm.ir.dtypes import ALIASES

LEGACY_STREAM = 1  # both protocols' name for the null stream

_KINDS = {"f": "float", "i": "int", "u": "uint", "V": "void", "b": "bool", "c": "complex"}


class Source:
    """`device` and `stream` are None if the array does not say."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self._value = name, value
        self._interface: dict[str, Any] | None = None
        self.device: int | None = None
        self.stream: int | None = None
        torch = sys.modules.get("torch")
        self._torch = torch if torch and isinstance(value, torch.Tensor) else None
        if hasattr(value, "__dlpack_device__"):
            kind, self.device = value.__dlpack_device__()
            if kind not in dlpack.ON_GPU:
                self.device = None
        if self._torch and self.device is not None:
            self.stream = self._torch.cuda.current_stream(self.device).cuda_stream or LEGACY_STREAM
            return
        # Some have the attribute, but raise for a type that it has no code for.
        with suppress(AttributeError, RuntimeError):
            self._interface = value.__cuda_array_interface__
            self.stream = self._interface.get("stream")
        if self.device is None and self._interface is None:
            raise InputError(f"{name} has no __cuda_array_interface__, and no DLPack on a GPU")

    @property
    def follows_caller(self) -> bool:
        """Whether `stream` is just the one that the caller made current, and no claim on order."""
        return self._torch is not None

    @property
    def address(self) -> int:
        """As far as it is known before an export."""
        return self._interface["data"][0] if self._interface else 0

    def export(self, stream: int) -> Exported:
        """An array that names no stream of its own makes `stream` wait for it."""
        if self.device is not None:
            try:
                return self._through_dlpack(dlpack.NO_SYNCHRONISATION if self.stream else stream)
            except (BufferError, RuntimeError, TypeError) as error:
                if self._interface is None:
                    raise InputError(f"{self.name} cannot be exported: {error}") from None
        return self._through_interface()

    def _through_dlpack(self, stream: int) -> Exported:
        if self._torch:
            with self._torch.cuda.device(self.device):
                exported = dlpack.export(self._value.detach(), stream)
            # Its export may change the stride of an axis of length 1.
            return exported._replace(strides=self._value.stride())
        exported = dlpack.export(self._value, stream)
        immutable = type(self._value).__module__.startswith("jax")  # and its capsule does not say
        return exported._replace(read_only=exported.read_only or immutable)

    def _through_interface(self) -> Exported:
        interface = self._interface
        assert interface
        kind, size = interface["typestr"][1], int(interface["typestr"][2:])
        strides = interface.get("strides")
        if any(stride % size for stride in strides or ()):
            raise InputError(f"{self.name} has strides that are not whole elements")
        own_name = str(getattr(self._value, "dtype", ""))  # it tells raw bytes apart
        return Exported(
            interface["data"][0],
            tuple(interface["shape"]),
            tuple(stride // size for stride in strides) if strides else None,
            own_name if own_name in ALIASES else f"{_KINDS.get(kind, kind)}{size * 8}",
            size,
            interface["data"][1],
        )
