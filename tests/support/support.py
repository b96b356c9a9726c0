"""Holds what most tests need: writing a small spec, running commands and the C compiler, and
calling a built library on the stand-in driver."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from cffi import FFI

from aotgemm.binding import calls
from aotgemm.binding.library import Library
from aotgemm.ir.operand import Shape

ROOT = Path(__file__).parents[2]
C_SOURCES = ROOT / "tests" / "c"
STRICT = ("-Wall", "-Wextra", "-Werror")

# The statuses that a built library returns.
OK, INVALID_ARGUMENT, NOT_SUPPORTED, WORKSPACE_TOO_SMALL, NO_DRIVER, CUDA_ERROR = range(6)
# The stand-in driver's contexts, which tests/c/standin.h describes.
H100, A100, SM_86, SM_75, H100_PCIE, GREEN, B200, RTX_5090, ORIN, L40S, B300, GB10 = range(12)

MINIMAL_SPEC = {
    "name": "t",
    "archs": "[sm_90]",
    "dtypes": "[bf16]",
    "tiles": "[64x64x32]",
    "epilogues": "{linear: []}",
}


def write_spec(folder, **keys):
    """Writes spec.yaml with one key on each line, so that tests know the line numbers.

    The keys of MINIMAL_SPEC come first, in their order. A value of None leaves its key out.
    """
    path = folder / "spec.yaml"
    lines = [
        f"{key}: {value}\n" for key, value in (MINIMAL_SPEC | keys).items() if value is not None
    ]
    path.write_text("".join(lines))
    return path


def run(*command, **options):
    """Runs a command that has to succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def aotgemm(*args, cwd, **environment):
    """Runs the aotgemm command, and returns its exit status and all that it printed."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, "-m", "aotgemm", *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def link_flags(driver, *libraries):
    """The compiler's flags for a program that calls the stand-in driver and built libraries.

    `driver` is the stand-in driver's path. Each library is a pair of its folder and its name.
    """
    flags = [f"-I{C_SOURCES}", driver, f"-Wl,-rpath,{driver.parent}", "-ldl", "-pthread"]
    for folder, name in libraries:
        flags += [f"-I{folder}/include", f"-L{folder}/lib", f"-l{name}", f"-Wl,-rpath,{folder}/lib"]
    return flags


def cuda_flags():
    """The compiler's flags for a program that includes cuda.h."""
    return (*STRICT, "-isystem", nvidia_folder() / "include")


def nvidia_folder():
    """The folder in which Triton ships CUDA's headers and tools."""
    return Path(importlib.util.find_spec("triton").origin).parent / "backends" / "nvidia"


def compile_standin(path, *flags, compiler="cc"):
    """Compiles the stand-in driver into a shared library at `path`."""
    include = ("-isystem", nvidia_folder() / "include")
    shared = ("-shared", "-fPIC", f"-Wl,-soname,{path.name}")
    run(compiler, *STRICT, *flags, *include, *shared, C_SOURCES / "standin.c", "-o", path, "-ldl")


def copy_with_driver(build, folder, driver):
    """Opens a copy of a built library that loads `driver` instead of libcuda.so.1.

    This gives each test a library and a driver in their initial state without a new process, and
    leaves a real driver free for the GPU tests. The name is patched into the binary, so it has to
    be as long as the one that it replaces.
    """
    assert len(driver) == len("libcuda.so.1")
    shutil.copytree(build, folder, ignore=shutil.ignore_patterns("obj"))
    (shared,) = (folder / "lib").glob("*.so")
    shared.write_bytes(shared.read_bytes().replace(b"libcuda.so.1", driver.encode()))
    return Library(folder)


class Standin:
    """A private copy of the stand-in driver. `c` has the functions of tests/c/standin.h."""

    count = 0  # of the copies so far; each needs a new soname to be loaded afresh

    def __init__(self, template, folder):
        Standin.count += 1
        self.name = f"libs{Standin.count:03}.so.1"
        self.folder = folder
        path = folder / self.name
        path.write_bytes(template.read_bytes().replace(b"libcuda.so.1", self.name.encode()))
        self.ffi = FFI()
        self.ffi.cdef((C_SOURCES / "standin.h").read_text())
        self.c = self.ffi.dlopen(str(path))

    def open(self, build):
        """Opens a copy of the library in the folder `build`, which then calls this driver."""
        return copy_with_driver(build, self.folder / build.name, self.name)

    def stream(self, context=H100):
        return self.c.standin_stream(context)

    def calls(self, function):
        """How often the driver's function of this name has been called."""
        return self.c.standin_calls(function.encode())

    def unpacked_image(self):
        """The cubin or PTX of the last launch, as the driver took it out of its fatbin."""
        launch = self.launch()
        return bytes(self.ffi.buffer(launch.image, launch.unpacked_bytes))

    def launch(self, back=0):
        """The last kernel launch, or the one that came `back` launches before it."""
        return self.c.standin_recent_launch(back)

    def args(self, back=0):
        """The bytes of each argument of that launch."""
        launch = self.launch(back)
        return [bytes(launch.args[i])[: launch.arg_sizes[i]] for i in range(launch.arg_count)]

    def tensor_map(self, index):
        """The last launch's argument at `index`, read as a tensor map."""
        return self.ffi.cast("standin_map *", self.launch().args[index])


class Call:
    """A valid call of an op, with contiguous operands at made-up addresses.

    A test changes `problem`, `params` or an operand's struct in `fields`, and then runs it.
    """

    def __init__(self, op, m=100, n=256, k=512, batch=1):
        call = calls.Call(op, Shape(m, n, k, batch))
        self.op = op
        self.ffi = call.ffi
        self.problem = call.problem
        self.params = call.params
        self.fields = {}
        for slot, operand in enumerate(op.program.operands):
            rows, cols = operand.extent(m, n, k)
            contiguous = calls.Strided((slot + 1) << 40, cols, 1, rows * cols)
            call.set(slot, 1 if operand.kind == "scalar" else contiguous)
            if operand.kind not in ("scalar", "offsets"):
                holder = self.problem if slot < 3 else self.params  # A, W and D come first
                self.fields[operand.name] = getattr(holder, operand.name)

    def point(self, name, address):
        """Moves the operand of this name to another address."""
        self.fields[name].data = self.ffi.cast("void *", address)

    def give_workspace(self, size, address=100 << 40):
        self.problem.workspace = self.ffi.cast("void *", address)
        self.problem.workspace_bytes = size

    def algo(self, text):
        """The id of the only algo that has `text` in its name."""
        (match,) = [algo.id for algo in self.op.algos if text in algo.name]
        return match

    def run(self, stream, algo=-1):
        return self.op.run(stream, self.problem, self.params, algo)

    def query(self, stream, algo=-1):
        """Returns the status and the plan. The plan's algo_id stays -7 if it is not written."""
        plan = self.ffi.new("aotgemm_plan *", {"algo_id": -7})
        return self.op.query(stream, self.problem, self.params, algo, plan), plan

    @property
    def error(self):
        return self.op.library.last_error()


def contents(folder):
    """The bytes of every file under a folder, by relative path."""
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
