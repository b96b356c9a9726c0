"""Compiles a Triton kernel with no GPU."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from aotgemm.errors import AotgemmError
from aotgemm.formats.launch import ARG_LAYOUTS, Arg
from aotgemm.ir.archs import has_dependent_launch, has_fp8
from aotgemm.ir.dtypes import FP8, Dtype, stored_as
from aotgemm.kernels.job import Compiled
from aotgemm.kernels.triton_support.ptx_version import with_lowest_version

# Triton's names for these dtypes. It spells the others as we do.
_TRITON_NAMES = {"int8": "i8", "int32": "i32", "int64": "i64", "e4m3": "fp8e4nv", "e5m2": "fp8e5"}
_TENSOR_MEMORY_COLUMNS = 512
_NEWER_PTXAS = triton.knobs.nvidia.ptxas_blackwell


@dataclass
class KernelCall:
    """One of our Triton kernels, with everything that is needed to compile it."""

    kernel: Any
    arch: int
    # The run-time parameters by name. Each is an Arg, or a tuple of them, which may be nested. A
    # named tuple keeps its field names in the kernel.
    arguments: dict[str, Any]
    constants: dict[str, Any]
    warps: int
    stages: int = 1
    most_registers: int | None = None
    elements: dict[Arg, Dtype] = field(default_factory=dict)  # what each pointer points to
    aligned: Collection[Arg] = ()  # the pointers that are multiples of 16
    # For each tensor map, the shape that one load through it has.
    blocks: dict[Arg, tuple[int, ...]] = field(default_factory=dict)
    ctas: int = 1  # in a cluster

    def parameters(self, convert: Callable[[Arg], Any]) -> dict[str, Any]:
        """Returns the run-time parameters by name, with `convert` applied to each Arg in them."""

        def converted(value: Any) -> Any:
            if isinstance(value, Arg):
                return convert(value)
            items = [converted(item) for item in value]
            is_named_tuple = hasattr(value, "_fields")
            return value._make(items) if is_named_tuple else tuple(items)

        return {name: converted(value) for name, value in self.arguments.items()}

    @property
    def all_constants(self) -> dict[str, Any]:
        """A kernel that has the parameter PDL is told whether its GPU has dependent launch."""
        if "PDL" in self.kernel.arg_names:
            return self.constants | {"PDL": has_dependent_launch(self.arch)}
        return self.constants

    def source(self) -> ASTSource:
        constants = self.all_constants
        signature = self.parameters(self._triton_type) | dict.fromkeys(constants, "constexpr")
        hints = {
            path: [["tt.divisibility", 16]]
            for path, arg in _args_with_paths(tuple(self.arguments.values()))
            if arg in self.aligned
        }
        return ASTSource(self.kernel, signature, constants, hints)

    def compile(self) -> Compiled:
        options = {
            "num_warps": self.warps,
            "num_stages": self.stages,
            "enable_fp_fusion": False,
            "num_ctas": self.ctas,
        }
        if self.most_registers:
            options["maxnreg"] = self.most_registers
        boxes = [tensor_map.box for tensor_map in self.blocks]
        return compile_source(self.source(), self.arch, options, boxes=boxes)

    def _triton_type(self, arg: Arg) -> str:
        if arg.kind == "float":
            return "fp32"
        if arg not in self.elements:
            size, _ = ARG_LAYOUTS[arg.kind]
            return f"i{8 * size}"
        dtype = stored_as(self.elements[arg])
        element = _TRITON_NAMES.get(dtype, dtype)
        if arg in self.blocks:
            return f"tensordesc<{element}{list(self.blocks[arg])}>"
        if dtype in FP8 and not has_fp8(self.arch):
            return "*u8"
        return f"*{element}"


def _args_with_paths(
    value: Any, path: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], Arg]]:
    """Yields each Arg in nested tuples, with the indexes that lead to it."""
    if isinstance(value, Arg):
        yield path, value
        return
    for index, item in enumerate(value):
        yield from _args_with_paths(item, (*path, index))


def compile_source(
    source: ASTSource,
    arch: int,
    options: dict[str, Any],
    newer_ptxas: bool = False,
    boxes: list[tuple[int, int]] | None = None,
) -> Compiled:
    """`boxes` are those of the tensor maps that the runtime will make for the kernel."""
    knobs = triton.knobs
    ptxas = _NEWER_PTXAS if newer_ptxas else knobs.nvidia.ptxas
    knobs.compilation.always_compile = True  # Triton's cache does not tell the two assemblers apart
    knobs.compilation.disable_line_info = True  # it would hold the build machine's paths
    # From sm_90 up Triton prefers its CUDA 13 ptxas, whose cubins need a CUDA 13 driver.
    knobs.nvidia.ptxas_blackwell = ptxas.path
    kernel = triton.compile(source, GPUTarget("cuda", arch, 32), options)
    if kernel.metadata.global_scratch_size or kernel.metadata.profile_scratch_size:
        raise AotgemmError("it needs scratch memory, as for descriptors made on the device")
    if (kernel.metadata.tmem_size or 0) > _TENSOR_MEMORY_COLUMNS:
        raise AotgemmError(f"it needs {kernel.metadata.tmem_size} columns of tensor memory")
    if boxes:
        _check_boxes(kernel.metadata.tensordesc_meta, boxes)
    return Compiled(
        kernel.asm["cubin"],
        symbol=kernel.metadata.name,
        threads=kernel.metadata.num_warps * 32,
        shared_bytes=kernel.metadata.shared,
        toolchain=f"triton {triton.__version__}, CUDA {ptxas.version}",
        ptx=with_lowest_version(kernel.asm["ptx"], ptxas.path) if arch == 80 else "",
    )


def _check_boxes(wanted_maps: list[dict[str, Any]], boxes: list[tuple[int, int]]) -> None:
    """Checks that the runtime's tensor maps are those that Triton compiled the kernel for."""
    for wanted, box in zip(wanted_maps, boxes, strict=True):
        _, box_cols = box
        # The runtime takes the bytes in a row of the box as the swizzle. Triton numbers the
        # swizzles, with 1 for 32 bytes.
        same_swizzle = 16 << wanted["swizzle"] == box_cols * wanted["elem_size"]
        if tuple(wanted["block_size"][-2:]) != box or not same_swizzle:
            raise AotgemmError(f"it needs the tensor map {wanted}, and would get a box of {box}")
