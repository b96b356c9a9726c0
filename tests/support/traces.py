"""Runs a program on tests/c/standin_with_trace.c, and reads what it allocated and launched."""

import re
import subprocess
from typing import NamedTuple

from support import C_SOURCES, cuda_flags, run


class Launch(NamedTuple):
    symbol: str
    ctas: int
    args: list[bytes]

    def integers(self):
        """Each argument's first 8 bytes as a number. A tensor map starts with its address."""
        return [int.from_bytes(arg[:8], "little") for arg in self.args]


class Trace(NamedTuple):
    status: int
    stdout: str
    messages: str  # the rest of stderr
    allocations: list[range]  # of addresses
    launches: list[Launch]


def compile_tracing_driver(folder):
    source = C_SOURCES / "standin_with_trace.c"
    run("cc", *cuda_flags(), "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1", "-ldl")


def trace(command, *library_folders):
    """One of the folders has to hold the driver. A call that breaks one of its rules fails this."""
    environment = {"LD_LIBRARY_PATH": ":".join(map(str, library_folders))}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    assert not re.search(r"[1-9]\d* violations", done.stderr), done.stderr[-2000:]
    allocations = []
    launches = []
    messages = ""
    for line in done.stderr.splitlines(keepends=True):
        match line.split():
            case ["allocation", address, size]:
                allocations.append(range(int(address), int(address) + int(size)))
            case ["launch", symbol, ctas, *args]:
                launches.append(Launch(symbol, int(ctas), [bytes.fromhex(arg) for arg in args]))
            case _:
                messages += line
    return Trace(done.returncode, done.stdout, messages, allocations, launches)
