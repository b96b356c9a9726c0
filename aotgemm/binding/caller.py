"""What every Python call of an op, a helper or a user's kernel does around its C function."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from aotgemm.binding.array_protocols import ForeignArray
from aotgemm.binding.arrays import Array
from aotgemm.binding.driver import current_context
from aotgemm.binding.library import Library
from aotgemm.binding.scalars import as_integer
from aotgemm.binding.streams import Placement
from aotgemm.errors import InputError
from aotgemm.ir.operand import Operand

Key = TypeVar("Key")


class ArrayArgument(NamedTuple):
    name: str  # what error messages call it
    value: Any  # the object that the user passed


class Caller:
    """Sets up the CUDA context, the stream and the arrays for each call of one library.

    It loads all of the library's kernels as soon as it sees a new context. Loading waits for the
    GPU, so a call that loaded its kernel at some later time could deadlock beside a collective.
    """

    def __init__(self, library: Library) -> None:
        self.library = library
        self._loaded_contexts: set[int] = set()
        self._load_kernels(current_context())

    def _load_kernels(self, context: int | None) -> None:
        if context and context not in self._loaded_contexts:
            self._loaded_contexts.add(context)
            # If loading fails, the first call that needs a missing kernel reports why.
            self.library.load()

    @contextmanager
    def calling(
        self, arguments: Mapping[Key, ArrayArgument], stream: int | None
    ) -> Iterator[tuple[int, dict[Key, Array]]]:
        """Yields the stream to use, and the arrays under the same keys as in `arguments`.

        Inside the block the stream's context is current, and work enqueued on the stream is
        ordered with the arrays' streams. `stream` is the user's choice, if there was one.
        """
        if stream is not None:
            stream = as_integer("stream", stream)
        foreign_arrays = {
            key: ForeignArray(argument.name, argument.value) for key, argument in arguments.items()
        }
        placement = Placement(list(foreign_arrays.values()), stream)
        with placement.context_made_current() as context:
            arrays = {
                key: Array(foreign.name, foreign.export(placement.stream))
                for key, foreign in foreign_arrays.items()
            }
            self._load_kernels(context)
            with placement.ordered_with_other_streams():
                yield placement.stream, arrays


def refuse_pointer_arrays(function_name: str, operands: Iterable[Operand]) -> None:
    if any(operand.by_pointers for operand in operands):
        raise InputError(f"{function_name} takes arrays of device pointers, so call it from C")
