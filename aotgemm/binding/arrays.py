"""Checks a user's array against the operand that it is passed as, and finds the strides for C."""

from math import prod
from typing import NamedTuple

from aotgemm.binding.calls import Strided
from aotgemm.binding.dlpack import ArrayDescription
from aotgemm.errors import InputError
from aotgemm.ir.dtypes import ALIASES, Dtype, bytes_of
from aotgemm.ir.operand import Operand, Shape

# `__cuda_array_interface__` has no type code for these, so they may come as raw bytes or integers.
_TYPES_WITHOUT_A_CODE = ("bf16", "e4m3", "e5m2", "nvfp4", "mxfp4", "mxfp8")
# The codes of a microscaled matrix may also come in a type of their own.
_CODE_TYPES = {"nvfp4": "e2m1x2", "mxfp4": "e2m1x2", "mxfp8": "e4m3"}


class _ArrayAxis(NamedTuple):
    length: int
    stride: int  # in elements


class Array:
    """An array on the GPU. Each method raises InputError if the array is unfit for its purpose."""

    def __init__(self, name: str, description: ArrayDescription) -> None:
        self.name = name
        self.shape = description.shape
        self._description = description
        self._contiguous_strides = [prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        self._strides = description.strides or self._contiguous_strides

    def address(self, written: bool) -> int:
        if written and self._description.read_only:
            raise InputError(f"{self.name} is read-only")
        return self._description.address

    @property
    def contiguous_bytes(self) -> int:
        """The size of the array, which has to be contiguous."""
        axes = zip(self.shape, self._strides, self._contiguous_strides, strict=True)
        if any(length > 1 and stride != expected for length, stride, expected in axes):
            raise InputError(f"{self.name} is not contiguous")
        return prod(self.shape) * self._description.element_bytes

    def require_bytes(self, size: int) -> None:
        if self.contiguous_bytes != size:
            raise InputError(f"{self.name} has {self.contiguous_bytes} bytes, and needs {size}")

    def matrix_shape(self, allow_batch: bool = True) -> tuple[int, int]:
        """Returns the rows and the columns, which are the lengths of the last two axes."""
        if len(self.shape) < 2 or (len(self.shape) > 2 and not allow_batch):
            raise InputError(f"{self.name} has the shape {self.shape}, and is no matrix")
        return self.shape[-2], self.shape[-1]

    @property
    def dtype(self) -> str:
        """The element type, by aotgemm's name for it if there is one."""
        return ALIASES.get(self._description.type, self._description.type)

    def as_operand(self, operand: Operand, shape: Shape, batched: bool) -> Strided:
        """Returns the address and the strides with which C takes this array as `operand`."""
        if operand.packing:
            return self._as_packed_weights(operand, shape, batched)
        self._check_type(operand.dtype)
        if operand.kind == "list":
            _, length = operand.extent(*shape)
            self.require_bytes(length * operand.size)
            return Strided(self.address(operand.output))
        return self._as_matrix(operand, shape, batched)

    def _as_packed_weights(self, operand: Operand, shape: Shape, batched: bool) -> Strided:
        """The array may have any shape. It has the bytes of one matrix, or of the whole batch."""
        matrix_bytes = prod(operand.extent(*shape))
        batch_bytes = matrix_bytes * shape.batch if batched else matrix_bytes
        if self.contiguous_bytes not in (matrix_bytes, batch_bytes):
            raise InputError(
                f"{self.name} has {self.contiguous_bytes} bytes, and packed weights of "
                f"{shape.n} by {shape.k} have {matrix_bytes}"
            )
        batch_stride = matrix_bytes if self.contiguous_bytes > matrix_bytes else 0
        return Strided(self.address(operand.output), batch_stride=batch_stride)

    def _as_matrix(self, operand: Operand, shape: Shape, batched: bool) -> Strided:
        """Matches the array's axes to the operand's batch, rows and columns.

        The array may leave out any axis of length 1, so both sides are compared without those.
        It may also leave out the batch axis, and an input then serves the whole batch.
        """
        rows, cols = operand.extent(*shape)
        batch = shape.batch if batched else 1
        needed_lengths = [length for length in (rows, cols) if length != 1]
        axes = [
            _ArrayAxis(length, stride)
            for length, stride in zip(self.shape, self._strides, strict=True)
            if length != 1
        ]

        batch_stride = 0
        if len(axes) == len(needed_lengths) + 1 and axes[0].length == batch:
            batch_stride = axes.pop(0).stride
        if [axis.length for axis in axes] != needed_lengths:
            needed = (batch, rows, cols) if batched else (rows, cols)
            raise InputError(f"{self.name} has the shape {self.shape}, and needs {needed}")

        strides = [axis.stride for axis in axes]
        if operand.kind == "offsets" and cols > 1 and strides != [1]:
            raise InputError(f"{self.name} is not contiguous")
        row_stride = strides[0] if rows != 1 else self._stride_of_single_row(cols)
        col_stride = strides[-1] if cols != 1 else 1
        return Strided(self.address(operand.output), row_stride, col_stride, batch_stride)

    def as_cache(self, operand: Operand, heads: int) -> Strided:
        """Returns the array as C's `aotgemm_cache`, which has the same layout as a `Strided`.

        The array's shape is [blocks, block_size, heads, head_dim], or that without the blocks.
        """
        self._check_type(operand.dtype)
        _, column_axis = operand.axes
        head_dim = column_axis.times
        has_cache_shape = len(self.shape) in (3, 4) and self.shape[-2:] == (heads, head_dim)
        if not has_cache_shape or self._strides[-1] != 1:
            raise InputError(
                f"{self.name} has the shape {self.shape}, and needs ([blocks,] block_size, "
                f"{heads}, {head_dim}), with the last axis contiguous"
            )
        token_stride, head_stride, _ = self._strides[-3:]
        block_stride = self._strides[0] if len(self.shape) == 4 else 0
        return Strided(self.address(written=True), token_stride, head_stride, block_stride)

    def _stride_of_single_row(self, cols: int) -> int:
        """Returns the row stride to pass for a matrix of one row.

        No address depends on it. But a batch-invariant call chooses its kernel by this stride, as
        it would for more rows, so the array's stride is kept if it has a plausible one.
        """
        if self.shape[-2:] == (1, cols):
            return max(self._strides[-2], cols)
        return cols

    def _check_type(self, dtype: Dtype) -> None:
        given = self._description.type
        raw_types = [f"{kind}{8 * bytes_of(dtype)}" for kind in ("void", "uint", "int")]
        comes_as_raw_bits = dtype in _TYPES_WITHOUT_A_CODE and given in raw_types
        if self.dtype != _CODE_TYPES.get(dtype, dtype) and not comes_as_raw_bits:
            raise InputError(f"{self.name} has elements of type {given}, and has to be {dtype}")
