"""Calls a library's table of functions through cffi, and links libraries that only have a table."""

import shutil
from dataclasses import replace

from aotgemm.binding.library import Library
from aotgemm.formats.directives import header_text, read_header
from aotgemm.formats.records import OpRecord, packed_revision
from aotgemm.ir.checkpoint import Format
from aotgemm.link.library import link
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

_FP16 = 1  # AOTGEMM_FP16
_POINTERS = ("codes", "scales", "zeros", "g_idx", "global_scale")


class Table:
    def __init__(self, library):
        self.library = library
        self.ffi = library.ffi
        self.c = getattr(library.c, f"aotgemm_table_{library.name}")()

    def text(self, pointer):
        return self.ffi.string(pointer).decode() if pointer else None

    @property
    def error(self):
        return self.text(self.c.last_error())

    def function(self, name):
        found = self.ffi.new("const aotgemm_function **")
        assert self.c.find_function(name.encode(), found) == 0, self.error
        return found[0]

    def fields(self, function):
        fields = [function.fields[index] for index in range(function.field_count)]
        return {self.text(field.name): field for field in fields}

    def set(self, function, params, name, c_type, value):
        holder = self.ffi.new(f"{c_type} *", value)
        return self.c.set_field(function, params, name.encode(), holder, self.ffi.sizeof(c_type))

    def parts(self, parts):
        """Makes an array of `aotgemm_checkpoint` from dicts, whose pointers are integers."""
        array = self.ffi.new("aotgemm_checkpoint[]", len(parts))
        for struct, fields in zip(array, parts, strict=True):
            struct.size = self.ffi.sizeof("aotgemm_checkpoint")
            for name, value in fields.items():
                setattr(
                    struct, name, self.ffi.cast("void *", value) if name in _POINTERS else value
                )
        return array

    def find(self, steps="", parts=(), a_type="bf16", d_type="bf16", **members):
        """Returns the status, and the op's name without the library's or else the message."""
        members = {"steps": steps, "a_type": a_type, "d_type": d_type} | members
        values = {"size": self.ffi.sizeof("aotgemm_request")}
        if parts:
            values |= {"parts": self.parts(parts), "part_count": len(parts)}
        for name, value in members.items():
            if isinstance(value, str):
                values[name] = self.ffi.new("char[]", value.encode())
            elif value is not None:
                values[name] = value
        found = self.ffi.new("const aotgemm_function **", self.c.functions[0])
        status = self.c.find_op(self.ffi.new("aotgemm_request *", values), found)
        if status:
            assert not found[0]
            return status, self.error
        return status, self.text(found[0].name).removeprefix(f"{self.library.name}_")


def part(format_name, **fields):
    """The fields of a valid checkpoint of 128 by 1024, at made-up addresses."""
    valid = {"format": Format[format_name], "n": 128, "k": 1024, "codes": 1 << 40}
    if not format_name.startswith("GGUF"):
        valid |= {"scales": 2 << 40, "scale_type": _FP16}
    if format_name.startswith("NVFP4"):
        valid["global_scale"] = 3 << 40
    return valid | fields


def link_without_compiling(spec_path, folder, packed_build):
    """Links a spec's ops and packers with kernels that are borrowed from `packed_build`, which is
    the build of tests/specs/packed.yaml. Finding an op does not depend on its kernels, and
    compiling them would take minutes."""
    spec = read_spec(spec_path)
    packers = tuple(helper for helper in spec.helpers if helper.kind == "pack")
    functions = [
        OpRecord(
            library=spec.name,
            name=op.name,
            index=index,
            program=op.program,
            shapes=op.shapes,
            layouts=op.layouts,
            packed_revision=packed_revision(op.program.operands),
            steps=op.steps,
        )
        for index, op in enumerate(spec.ops)
    ]
    functions += {variant.function for variant in plan(replace(spec, ops=(), helpers=packers))}

    shutil.copytree(packed_build / "obj", folder / "obj", ignore=shutil.ignore_patterns("*.[ch]"))
    op_variant = read_header(max(packed_build.glob("obj/packed_linear_int4.*.h"))).variant
    packer_variant = read_header(max(packed_build.glob("obj/packed_pack_int4.*.h"))).variant
    for function in functions:
        variant = op_variant if isinstance(function, OpRecord) else packer_variant
        (folder / "obj" / f"{function.name}.h").write_text(header_text(function, variant))
    link(folder)
    return Table(Library(folder))
