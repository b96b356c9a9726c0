"""Finds the wgmma register hazard in a cubin.

A wgmma may take its A operand from four registers, and it reads them while later instructions run.
Nothing may write them until a wait covers the wgmma's commit group. ptxas 12.9 sometimes does,
across a loop's back edge, and the sums are then wrong now and then. In such kernels it may also
touch the accumulators before the wait that follows the loop.
"""

import importlib.metadata
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

from aotgemm.compile.cubin import sections

# The low 12 bits of HGMMA, IGMMA, BGMMA and QGMMA, when A is in registers.
_REGISTER_WGMMAS = range(0xDF0, 0xDF4)
_LINE = re.compile(r"^(\S+):$|^\s*/\*(\w+)\*/\s+(@\S+\s+)?([\w.]+)([^;\n]*);", re.M)

_JUMPS = ("BRA", "BRX", "JMP", "JMX", "CALL")
_ENDS = ("BRA", "BRX", "JMP", "JMX", "RET", "EXIT")
_FIRST_OPERAND_IS_READ = (*_JUMPS, "RET", "BAR", "WARPSYNC", "NANOSLEEP")
_PREDICATE_BEFORE_RESULT = ("LOP3", "SHFL", "MATCH", "ATOM", "ATOMG", "ATOMS", "LDG")
_DOUBLES = ("DADD", "DMUL", "DFMA")

# For each register that a running wgmma uses, and whether as an accumulator: the commit groups that
# have ended since it started.
InFlight = dict[tuple[int, bool], int]


@dataclass(frozen=True)
class Instruction:
    address: int
    conditional: bool
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]


def hazards(cubin: bytes) -> list[int]:
    """The addresses of the instructions that come too close to a running wgmma's registers."""
    return hazards_in(disassemble(cubin)) if has_register_wgmma(cubin) else []


def has_register_wgmma(cubin: bytes) -> bool:
    """Disassembling takes as long as compiling, and this spares most cubins that."""
    return any(
        word & 0xFFF in _REGISTER_WGMMAS
        for name, code in sections(cubin).items()
        if name.startswith(".text.")
        for (word,) in struct.iter_unpack("<H14x", code)
    )


def disassemble(cubin: bytes) -> str:
    triton = importlib.metadata.distribution("triton")
    nvdisasm = str(triton.locate_file("triton/backends/nvidia/bin/nvdisasm"))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = (nvdisasm, "--print-code", file.name)
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def hazards_in(listing: str) -> list[int]:
    """Follows every path. Where paths meet, a register keeps the youngest of its wgmmas."""
    code, labels = _parse(listing)
    before: dict[int, InFlight] = {0: {}}
    pending = [0]
    while pending:
        index = pending.pop()
        after = _run(code[index], before[index])
        for successor in _successors(code, labels, index):
            known = before.get(successor, {})
            merged = known | {r: min(age, known.get(r, age)) for r, age in after.items()}
            if merged != before.get(successor):
                before[successor] = merged
                pending.append(successor)
    return sorted(code[i].address for i, busy in before.items() if _disturbs(code[i], busy))


def _disturbs(instruction: Instruction, busy: InFlight) -> bool:
    written = _written(instruction)
    if any((register, False) in busy for register in written):
        return True
    named = map(int, re.findall(r"\bR(\d+)", " ".join(instruction.operands)))
    touched = () if instruction.opcode.endswith("GMMA") else (*written, *named)
    return any((register, True) in busy for register in touched)


def _parse(listing: str) -> tuple[list[Instruction], dict[str, int]]:
    code: list[Instruction] = []
    labels = {}
    for label, address, predicate, name, operands in _LINE.findall(listing):
        if label:
            labels[label] = len(code)
            continue
        opcode, *modifiers = name.split(".")
        parts = tuple(part.strip() for part in operands.split(","))
        code.append(Instruction(int(address, 16), bool(predicate), opcode, tuple(modifiers), parts))
    return code, labels


def _successors(code: list[Instruction], labels: dict[str, int], index: int) -> Iterator[int]:
    instruction = code[index]
    if instruction.opcode in _JUMPS:
        names = re.findall(r"[\w.$]+", " ".join(instruction.operands))
        yield from (labels[name] for name in names if name in labels)
    # A branch may also carry its condition as a first operand.
    conditional = instruction.conditional or len(instruction.operands) > 1
    if (conditional or instruction.opcode not in _ENDS) and index + 1 < len(code):
        yield index + 1


def _run(instruction: Instruction, busy: InFlight) -> InFlight:
    if instruction.opcode.endswith("GMMA"):
        first = _register(instruction.operands[1])
        if first is not None:
            busy = busy | {(register, False): 0 for register in range(first, first + 4)}
        busy = busy | {(register, True): 0 for register in _written(instruction)}
        if "gsb0" in instruction.operands and not instruction.conditional:
            busy = {register: age + 1 for register, age in busy.items()}
    elif "DEPBAR" in instruction.modifiers and not instruction.conditional:
        still_running = int(instruction.operands[1], 16)
        busy = {register: age for register, age in busy.items() if age <= still_running}
    return busy


def _register(operand: str) -> int | None:
    match = re.fullmatch(r"R(\d+)(\.\w+)*", operand)
    return int(match[1]) if match else None


def _written(instruction: Instruction) -> range:
    operands = instruction.operands
    if instruction.opcode in _PREDICATE_BEFORE_RESULT and operands[0].startswith("P"):
        operands = operands[1:]
    first = _register(operands[0])
    if first is None or instruction.opcode in _FIRST_OPERAND_IS_READ:
        return range(0)
    return range(first, first + _result_registers(instruction.opcode, instruction.modifiers))


def _result_registers(opcode: str, modifiers: tuple[str, ...]) -> int:
    if opcode.endswith("GMMA"):  # 64xNxK: a thread has N / 2 sums, and two in fp16 share a register
        return int(modifiers[0].split("x")[1]) // (4 if modifiers[1] == "F16" else 2)
    if opcode.endswith("MMA"):
        return 2 if modifiers[1:2] == ("F16",) else 4
    if opcode == "LDSM":
        return int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1
    if opcode in ("F2F", "I2F", "F2I", "FRND"):  # the result's type comes first
        types = ("S64", "U64") if opcode == "F2I" else ("F64",)
        return 2 if set(types) & set(modifiers[: 1 if opcode == "F2F" else None]) else 1
    if "128" in modifiers:
        return 4
    pair = {"64", "WIDE"} & set(modifiers) or opcode in _DOUBLES
    return 2 if pair or (opcode == "CS2R" and "32" not in modifiers) else 1
