"""Runs a user's Python file, and compiles one Triton kernel of it.

Only worker processes import this module.
"""

import runpy
import sys
import traceback
from types import SimpleNamespace
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from aotgemm.compile.sass import hazards
from aotgemm.errors import InputError, unknown
from aotgemm.formats.signature import Binding, Constant, Declared, bind, parse_constant
from aotgemm.kernels.triton_support.compiler import compile_source
from aotgemm.user_kernels.job import UserKernelCompiled, UserKernelJob


def compile_job(job: UserKernelJob) -> UserKernelCompiled:
    _set_active_target(job.arch)
    function = _load_kernel(job)
    binding = _bind_parameters(function, job)
    source = _triton_source(function, binding)
    options = {"num_warps": job.warps, "num_stages": job.stages}
    compiled = compile_source(source, job.arch, options)
    # ptxas 12.9 can let a kernel overwrite registers that a running wgmma reads.
    reassembled = bool(hazards(compiled.cubin))
    if reassembled:
        compiled = compile_source(source, job.arch, options, newer_ptxas=True)
    constants = {name: _picklable(value) for name, value in binding.constants.items()}
    return UserKernelCompiled(
        **vars(compiled), binding=Binding(binding.parameters, constants), reassembled=reassembled
    )


def _bind_parameters(function: Any, job: UserKernelJob) -> Binding:
    """Matches the job's signature and constants to the parameters of the Python function."""
    declared = []
    for parameter in function.params:
        default = (parameter.default,) if parameter.has_default else ()
        declared.append(Declared(parameter.name, parameter.is_constexpr, default))
    named_constants = {name: parse_constant(text) for name, text in job.constants}
    return bind(declared, job.signature, named_constants)


def _triton_source(function: Any, binding: Binding) -> Any:
    """Returns the source for Triton's compiler, specialised for the constants and the hints."""
    constants = {name: _as_triton_value(value) for name, value in binding.constants.items()}
    types = {}
    attributes = {}
    for parameter in binding.parameters:
        types[parameter.name] = parameter.type
        if parameter.hint == 1:
            constants[parameter.name] = 1
        elif parameter.hint == 16:
            position = function.arg_names.index(parameter.name)
            attributes[(position,)] = [["tt.divisibility", 16]]
    names = [parameter.name for parameter in function.params]
    signature = {name: "constexpr" if name in constants else types[name] for name in names}
    function.create_binder()  # This sets `ASTSource` to Triton's class or to Gluon's.
    return function.ASTSource(function, signature, constants, attributes)


def _set_active_target(arch: int) -> None:
    """Gives Triton a driver that only knows the target, as there may be no GPU.

    `tl.target_info` asks the active driver, both in a kernel and while the kernel's file runs.
    """
    target = GPUTarget("cuda", arch, 32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))


def _load_kernel(job: UserKernelJob) -> Any:
    """Runs the user's file, and returns the `triton.jit` function that the job names."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(job.file.parent))
    try:
        file_globals = runpy.run_path(str(job.file), run_name=job.file.stem)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(job.file)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InputError(f"{job.file}:{line}: {type(error).__name__}: {error}") from None
    kernels = {}
    for name, value in file_globals.items():
        # `autotune` and `heuristics` wrap a kernel, so keep the innermost one.
        while isinstance(value, triton.runtime.KernelInterface):
            kernels[name] = value
            value = value.fn
    if job.function not in kernels:
        raise InputError(f"{job.file}: {unknown('Triton kernel', job.function, kernels)}")
    return kernels[job.function]


def _as_triton_value(value: Constant) -> Any:
    """Turns a string such as "tl.float16" into that dtype, and leaves any other value as it is."""
    if isinstance(value, str) and value.startswith("tl."):
        dtype = getattr(tl, value.removeprefix("tl."), None)
        if isinstance(dtype, tl.dtype):
            return dtype
    return value


def _picklable(value: Any) -> Constant:
    """A default may be any object, and the parent process has no Triton to unpickle one with."""
    return value if value is None or isinstance(value, int | float | str) else str(value)
