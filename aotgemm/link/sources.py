"""`aotgemm link`: from headers to one C header and one C file."""

from collections.abc import Sequence
from pathlib import Path

from aotgemm.errors import InputError
from aotgemm.link.directives import read_header
from aotgemm.link.dispatchers import check_prefix, dispatchers
from aotgemm.link.library import library_texts
from aotgemm.link.render import render
from aotgemm.outputs import write_together


def link_sources(paths: Sequence[Path], out: Path, prefix: str = "") -> list[Path]:
    check_prefix(prefix)
    if not out.name:
        raise InputError(f"-o {out} names no file")
    targets = [out.with_suffix(".h"), out.with_suffix(".c")]
    # `*.h` may match what the last run wrote.
    inputs = dict.fromkeys(path for path in paths if not _is_earlier_output(path, targets[0]))
    headers = [read_header(path) for path in inputs]
    if not headers or any(header.path.resolve() == targets[0].resolve() for header in headers):
        raise InputError(f"{targets[0]} is the output, so it cannot be an input")
    for header in headers:
        if header.library != headers[0].library:
            sources = [
                f"the library {h.library}" if h.library else "no build"
                for h in (header, headers[0])
            ]
            raise InputError(
                f"{header.path}:1: this is from {sources[0]}, and {headers[0].path} from "
                f"{sources[1]}; link them in two calls"
            )
    if headers[0].library:
        header_text, source, _ = library_texts(headers, prefix, self_contained=True)
    else:
        kernels = dispatchers(headers, prefix)
        header_text, source = (render(f"dispatch.{kind}.j2", kernels=kernels) for kind in "hc")
    write_together(dict(zip(targets, (header_text, source), strict=True)))
    return targets


def _is_earlier_output(path: Path, target: Path) -> bool:
    same = path.is_file() and path.resolve() == target.resolve()
    return same and b"tt-linker:" not in path.read_bytes()
