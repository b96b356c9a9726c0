"""An op as a Python callable, which checks its arrays and fills in the C structs from them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from aotgemm.binding import library, sizes
from aotgemm.binding.arrays import Array
from aotgemm.binding.caller import ArrayArgument, Caller, refuse_pointer_arrays
from aotgemm.binding.calls import ANY_WORKSPACE, Call
from aotgemm.binding.scalars import SCALAR_CONVERTERS, as_integer
from aotgemm.errors import InputError, unknown, warn
from aotgemm.formats.tile import TileError
from aotgemm.ir.program import FIRST_FIELD, A, W
from aotgemm.kernels.families import parse_name

# A call's arrays are keyed by their operand's slot. The workspace is no operand, and has this key.
_WORKSPACE_KEY = -1


class Op:
    def __init__(self, caller: Caller, op: library.Op) -> None:
        self._caller = caller
        self._op = op
        self.algos = [algo.name for algo in op.algos]

    def __call__(
        self, a: Any, w: Any, d: Any, /, params: Mapping[str, Any] = {}, **keywords: Any
    ) -> None:
        """Enqueues the op. Takes its fields as keywords, or in `params`."""
        with self._prepared_call((a, w, d), dict(params), **keywords) as (call, stream, algo):
            self._op.library.raise_on_error(call.run(stream, algo))

    def workspace_bytes(
        self, a: Any, w: Any, d: Any, /, params: Mapping[str, Any] = {}, **keywords: Any
    ) -> int:
        """Returns the size of the workspace that the same call would need for its best algo."""
        with self._prepared_call((a, w, d), dict(params), **keywords) as (call, stream, algo):
            call.set_workspace(0, ANY_WORKSPACE)
            status, plan = call.query(stream, algo)
        self._op.library.raise_on_error(status)
        return int(plan.workspace_bytes)

    @contextmanager
    def _prepared_call(
        self,
        matrices: tuple[Any, Any, Any],
        params: dict[str, Any],
        /,
        stream: int | None = None,
        algo: int | str = library.AUTO,
        workspace: Any = None,
        static_weights: bool = False,
        batch_invariant: bool = False,
        **fields: Any,
    ) -> Iterator[tuple[Call, int, int]]:
        """Yields the C arguments, the stream and the algo's id, with the right context current."""
        operands = self._op.program.operands
        refuse_pointer_arrays(self._op.name, operands)
        field_names = [operand.name for operand in operands[FIRST_FIELD:]]

        def later_option(name: str, default: Any) -> Any:
            """A spec written before the option existed may have a field of the same name. The
            keyword then means the field."""
            return default if name in field_names else fields.pop(name, default)

        no_overlap = later_option("no_overlap", False)
        static_offsets = later_option("static_offsets", False)
        n = later_option("n", None)
        if n is not None:
            n = as_integer("n", n)

        given_fields = params | fields
        for name in given_fields:
            if name not in field_names:
                raise InputError(f"{self._op.name}: {unknown('field', name, field_names)}")
        algo_id = self._algo_id(algo)

        values = [*matrices, *(given_fields.get(name) for name in field_names)]
        arguments = self._array_arguments(values)
        if workspace is not None:
            arguments[_WORKSPACE_KEY] = ArrayArgument("workspace", workspace)
        with self._caller.calling(arguments, stream) as (chosen_stream, arrays):
            workspace_array = arrays.pop(_WORKSPACE_KEY, None)
            call = self._call_with_operands(values, arrays, n)
            if workspace_array is not None:
                address = workspace_array.address(written=True)
                call.set_workspace(address, workspace_array.contiguous_bytes)
            call.problem.flags = library.flags(
                static_weights, batch_invariant, no_overlap, static_offsets
            )
            yield call, chosen_stream, algo_id

    def _algo_id(self, algo: int | str) -> int:
        """Returns the id of an algo that the user gave by id or by name.

        The set of tiles that `auto` builds can change from one build to the next, and a program
        that names one of them has to keep running. So a valid name that is missing only warns.
        """
        if not isinstance(algo, str):
            return as_integer("algo", algo, bits=32)
        if algo in self.algos:
            return self.algos.index(algo)
        try:
            parse_name(algo)
        except TileError:
            raise InputError(unknown("algo", algo, self.algos)) from None
        warn(f"{self._op.name} was built without the algo {algo}, so AUTO chooses one")
        return library.AUTO

    def _array_arguments(self, values: Sequence[Any]) -> dict[int, ArrayArgument]:
        """Picks the arrays from `values`, which has one value for each slot.

        None stands for a null pointer and is left out. The sizes come from A and W, so those two
        stay in, and are refused later if they are None.
        """
        arguments = {}
        for slot, operand in enumerate(self._op.program.operands):
            is_array = operand.passed_as not in SCALAR_CONVERTERS
            if is_array and (values[slot] is not None or slot in (A, W)):
                arguments[slot] = ArrayArgument(operand.name, values[slot])
        return arguments

    def _call_with_operands(
        self, values: Sequence[Any], arrays: Mapping[int, Array], n: int | None
    ) -> Call:
        program = self._op.program
        shape = sizes.op_shape(program, arrays, n)
        inferred_counts = sizes.inferred_counts(program, arrays)
        call = Call(self._op, shape)
        scalars = self._set_scalars(call, values, inferred_counts)
        for slot, array in arrays.items():
            operand = program.operands[slot]
            if program.heads and operand.kind == "cache":
                kv_heads_slot = program.heads.counts + 1  # It follows the slot of `q_heads`.
                call.set(slot, array.as_cache(operand, heads=scalars[kv_heads_slot]))
                continue
            operand_shape = shape
            if operand.row_count:  # An integer field counts its rows, in place of M.
                operand_shape = shape._replace(m=inferred_counts[operand.row_count])
            call.set(slot, array.as_operand(operand, operand_shape, program.is_batched(slot)))
        return call

    def _set_scalars(
        self, call: Call, values: Sequence[Any], inferred_counts: Mapping[int, int]
    ) -> dict[int, Any]:
        """Sets the fields that C takes by value, and returns them by slot."""
        scalars = {}
        for slot, operand in enumerate(self._op.program.operands):
            if operand.passed_as not in SCALAR_CONVERTERS:
                continue
            value = values[slot]
            if slot in inferred_counts:
                count = inferred_counts[slot]
                if value not in (None, count):
                    raise InputError(f"{operand.name} is {count} by the arrays' shapes")
                value = count
            if value is None:
                raise InputError(f"{self._op.name}: {operand.name} is missing")
            convert = SCALAR_CONVERTERS[operand.passed_as]
            scalars[slot] = convert(operand.name, value)
            call.set(slot, scalars[slot])
        return scalars
