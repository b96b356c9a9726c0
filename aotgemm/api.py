"""A built library, for anything with `__cuda_array_interface__`."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from aotgemm.device import library
from aotgemm.device.arrays import Array, check_dtype, strides_for
from aotgemm.epilogue.program import FIRST_FIELD, A, D, Operand, Shape, W
from aotgemm.errors import InputError, unknown


class Library:
    """Has an attribute for each op, quantizer and kernel, with or without the library's name."""

    def __init__(self, folder: Path) -> None:
        own = library.Library(folder)
        self.name = own.name
        self.functions: dict[str, Callable[..., None]] = {
            **{name: Op(op) for name, op in own.ops.items()},
            **{name: partial(_quantize, each) for name, each in own.quantizers.items()},
            **{name: partial(_run_kernel, own, name) for name in own.kernels},
        }

    def __getattr__(self, name: str) -> Any:
        functions = vars(self).get("functions", {})
        for full in (name, f"{vars(self).get('name')}_{name}"):
            if full in functions:
                return functions[full]
        raise AttributeError(unknown("function", name, functions))


class Op:
    def __init__(self, op: library.Op) -> None:
        self._op, self._ffi = op, op.library.ffi
        self.algos = [algo.name for algo in op.algos]

    def __call__(
        self, a: Any, w: Any, d: Any, /, params: Mapping[str, Any] = {}, **keys: Any
    ) -> None:
        """Enqueues the op. Takes its fields as keywords, or in `params`."""
        workspace = keys.pop("workspace", None)
        stream, problem, struct, algo = self._prepare((a, w, d), dict(params), **keys)
        if workspace is not None:
            space = Array("workspace", workspace)
            problem.workspace = self._ffi.cast("void *", space.writable_address)
            problem.workspace_bytes = space.contiguous_bytes
        self._op.library.require(self._op.run(stream, problem, struct, algo))

    def workspace_bytes(
        self, a: Any, w: Any, d: Any, /, params: Mapping[str, Any] = {}, **keys: Any
    ) -> int:
        """What the same call would need for its best algo."""
        stream, problem, struct, algo = self._prepare((a, w, d), dict(params), **keys)
        problem.workspace_bytes, plan = 2**64 - 1, self._ffi.new("aotgemm_plan *")
        self._op.library.require(self._op.query(stream, problem, struct, algo, plan))
        return int(plan.workspace_bytes)

    def _prepare(
        self,
        matrices: tuple[Any, Any, Any],
        params: dict[str, Any],
        /,
        stream: int | None = None,
        algo: int | str = library.AUTO,
        static_weights: bool = False,
        batch_invariant: bool = False,
        **fields: Any,
    ) -> tuple[Any, Any, Any, int]:
        program, ffi = self._op.program, self._ffi
        names, given = [each.name for each in program.operands[FIRST_FIELD:]], params | fields
        for name in given.keys() - names:
            raise InputError(f"{self._op.name}: {unknown('field', name, names)}")
        values: list[Any] = [*matrices, *map(given.get, names)]
        arrays = {
            slot: Array(operand.name, value)
            for slot, (operand, value) in enumerate(zip(program.operands, values, strict=True))
            if operand.kind != "scalar" and (value is not None or slot in (A, W))
        }
        shape = self._shape(arrays)
        problem = ffi.new("aotgemm_problem *", shape._asdict())
        problem.size = ffi.sizeof("aotgemm_problem")
        problem.flags = library.flags(static_weights, batch_invariant)
        struct = ffi.new(f"{self._op.name}_params *") if names else ffi.NULL
        for slot, operand in enumerate(program.operands):
            holder = problem if slot < FIRST_FIELD else struct
            if slot in arrays:
                strides = strides_for(arrays[slot], operand, shape, program.steps_by_batch(slot))
                setattr(holder, operand.name, _field(ffi, arrays[slot], operand, strides))
            elif operand.kind == "scalar":
                if values[slot] is None:
                    raise InputError(f"{self._op.name}: {operand.name} is missing")
                setattr(holder, operand.name, float(values[slot]))
        if isinstance(algo, str) and algo not in self.algos:
            raise InputError(unknown("algo", algo, self.algos))
        algo_id = self.algos.index(algo) if isinstance(algo, str) else algo
        return _stream(ffi, stream, arrays[A]), problem, struct, algo_id

    def _shape(self, arrays: dict[int, Array]) -> Shape:
        for array in (arrays[A], arrays[W]):
            if len(array.shape) < 2:
                raise InputError(f"{array.name} has the shape {array.shape}, and is no matrix")
        (m, k), n, program = arrays[A].shape[-2:], arrays[W].shape[-2], self._op.program
        if program.grouped:
            return Shape(m, n, k, arrays[W].shape[0] if len(arrays[W].shape) == 3 else 1)
        batches = [
            arrays[s].shape[0] for s in (A, W, D) if s in arrays and len(arrays[s].shape) == 3
        ]
        return Shape(m, n, k, max(batches, default=1) if program.batching == "strided" else 1)


def _field(ffi: Any, array: Array, operand: Operand, strides: list[int]) -> Any:
    check_dtype(array, operand.dtype)
    address = array.writable_address if operand.output else array.address
    if operand.kind == "offsets":
        return ffi.cast("int32_t *", address)
    return [ffi.cast("void *", address), *strides]


def _stream(ffi: Any, stream: int | None, first: Array | None) -> Any:
    return ffi.cast("void *", stream if stream is not None else first.stream if first else 0)


def _quantize(
    quantizer: library.Quantizer, x: Any, a: Any, a_scale: Any, /, stream: int | None = None
) -> None:
    ffi, arrays = quantizer.library.ffi, [Array("x", x), Array("a_scale", a_scale), Array("a", a)]
    if len(arrays[0].shape) != 2:
        raise InputError(f"x has the shape {arrays[0].shape}, and is no matrix")
    m, k = arrays[0].shape
    source, scale, target = (
        ffi.new(
            "aotgemm_output *" if operand.output else "aotgemm_input *",
            _field(ffi, array, operand, strides_for(array, operand, Shape(m, 1, k), False)),
        )
        for array, operand in zip(arrays, quantizer.operands, strict=True)
    )
    status = quantizer.run(_stream(ffi, stream, arrays[0]), m, k, source, target, scale)
    quantizer.library.require(status)


def _run_kernel(
    own: library.Library, name: str, /, *args: Any, stream: int | None = None, algo: int = 0
) -> None:
    parameters = own.kernels[name]
    if len(args) != len(parameters):
        raise InputError(f"{name} takes {', '.join(each['name'] for each in parameters)}")
    values, first = list(args), None
    for index, parameter in enumerate(parameters):
        if parameter["type"].startswith("*"):
            array = None if args[index] is None else Array(parameter["name"], args[index])
            values[index], first = (
                own.ffi.cast("void *", array.address if array else 0),
                first or array,
            )
    own.require(getattr(own.c, name)(_stream(own.ffi, stream, first), *values, algo))
