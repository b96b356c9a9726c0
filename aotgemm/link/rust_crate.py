"""Generates a build's Rust `-sys` crate from its C header, so that the two always agree."""

import re

from aotgemm.link.render import render
from aotgemm.link.rust_declarations import translate

_BEGIN_MARKER = "/* aotgemm: begin declarations */"
_END_MARKER = "/* aotgemm: end declarations */"


def crate_files(name: str, header: str, version: str) -> dict[str, str]:
    """Returns the text of each of the crate's files, by its path in the build's folder.

    `name` and `version` are the library's. Cargo needs the version as MAJOR.MINOR.PATCH.
    """
    declarations = translate(header.partition(_BEGIN_MARKER)[2].partition(_END_MARKER)[0])
    interface = _interface_strings(name, header)
    folder = f"rust/{name}-sys"
    return {
        f"{folder}/Cargo.toml": render("rust/Cargo.toml.j2", name=name, crate_version=version),
        f"{folder}/build.rs": render("rust/build.rs.j2", name=name),
        f"{folder}/src/lib.rs": render(
            "rust/lib.rs.j2", name=name, declarations=declarations, interface=interface
        ),
    }


def _interface_strings(name: str, header: str) -> list[str]:
    """Returns the pieces of the macro AOTGEMM_INTERFACE_NAME, which is outside the markers."""
    after_name = header.partition(f"#define AOTGEMM_INTERFACE_{name} ")[2]
    definition = after_name.replace("\\\n", "").partition("\n")[0]
    return re.findall(r'"([^"\\]*)"', definition)
